# The GPU, the CPUs and the memory all come from one zone. On a cluster without NVIDIA GPUs this stays Pending.
apiVersion: v1
kind: Pod
metadata:
  name: gpu
spec:
  schedulerName: numafit
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  containers:
    - name: app
      image: registry.k8s.io/pause:3.10
      resources:
        limits: {cpu: 2, memory: 1Gi, nvidia.com/gpu: 1}

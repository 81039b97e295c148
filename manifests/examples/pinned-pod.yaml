# Whole CPUs, with requests equal to limits, make the kubelet pin a container: 4 CPUs of its own, and memory beside them.
# The annotation numafit/placement shows the zone that numafit predicted.
apiVersion: v1
kind: Pod
metadata:
  name: pinned
spec:
  schedulerName: numafit
  containers:
    - name: app
      image: registry.k8s.io/pause:3.10
      resources:
        limits: {cpu: 4, memory: 1Gi}  # requests default to the limits

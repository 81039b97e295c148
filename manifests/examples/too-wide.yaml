# A node of `make up` has 31 CPUs to give, but at most 16 in one zone. kube-scheduler would bind this pod, and the
# kubelet would fail it with TopologyAffinityError. numafit keeps it Pending, and `kubectl describe` says why.
# On your own cluster, ask for more CPUs than its largest zone has.
apiVersion: v1
kind: Pod
metadata:
  name: too-wide
spec:
  schedulerName: numafit
  containers:
    - name: app
      image: registry.k8s.io/pause:3.10
      resources:
        limits: {cpu: 20, memory: 1Gi}

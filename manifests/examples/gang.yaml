# No member is bound until all three exist and there is a zone for each.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: gang
spec:
  minMember: 3
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gang
spec:
  parallelism: 3
  completions: 3
  completionMode: Indexed
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: gang
    spec:
      schedulerName: numafit
      restartPolicy: Never
      containers:
        - name: worker
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: 4, memory: 1Gi}

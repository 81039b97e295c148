# GKE admits pods of the system priority classes only in a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: numafit-critical-pods
  namespace: numafit
  labels:
    app.kubernetes.io/name: numafit
spec:
  hard:
    pods: "100000"
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [system-node-critical, system-cluster-critical]

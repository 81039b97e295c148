# An overloaded API server queues a service account's requests together, at the priority level workload-low, and the
# built-in exceptions cover only kube-system. These keep a burst of binds from costing the scheduler its Lease or its watches.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: numafit-scheduler-leader-election
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: numafit-scheduler, namespace: numafit}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [numafit]
          verbs: [get, create, update]
---
# Each watch is opened again every 20 to 30 s, and nothing is planned while one is refused.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: numafit-scheduler-watches
spec:
  # kube-scheduler's level.
  priorityLevelConfiguration:
    name: workload-high
  matchingPrecedence: 1000
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: numafit-scheduler, namespace: numafit}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          clusterScope: true
          verbs: [watch]

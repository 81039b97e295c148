apiVersion: v1
kind: ServiceAccount
metadata:
  name: numafit-agent
  namespace: numafit
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: numafit-agent
rules:
  # Its own node and the pods on it. RBAC cannot narrow a DaemonSet to that.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # The kubelet's running configuration. Never nodes/proxy, which also allows exec in every pod.
  - apiGroups: [""]
    resources: [nodes/configz]
    verbs: [get]
  # admission-policy.yaml narrows the writes to the agent's own node.
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: numafit-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: numafit-agent
subjects:
  - kind: ServiceAccount
    name: numafit-agent
    namespace: numafit

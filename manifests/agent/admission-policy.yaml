# An agent may write only the NRT of the node that its token names, so one node cannot misreport the others.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: numafit-agent-own-node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [topology.node.k8s.io]
        apiVersions: ["*"]
        resources: [noderesourcetopologies]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    # In any namespace: kustomize does not rewrite expressions, so moving the agent would otherwise lift the policy.
    - name: written-by-an-agent
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:numafit-agent$')
  variables:
    - name: ownNode
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: writtenNode
      expression: "(request.operation == 'DELETE' ? oldObject : object).metadata.name"
  validations:
    - expression: variables.ownNode != ''
      reason: Forbidden
      message: this token names no node; run numafit-agent in a pod, with the token that the kubelet mounts
    - expression: variables.ownNode == '' || variables.ownNode == variables.writtenNode
      reason: Forbidden
      messageExpression: >-
        'the agent on node ' + variables.ownNode + ' may not write the NRT of node ' + string(variables.writtenNode)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: numafit-agent-own-node
spec:
  policyName: numafit-agent-own-node
  validationActions: [Deny]

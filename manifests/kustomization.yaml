# The agent and the scheduler. Apply crds/ first: it is not listed here, because other tools share those
# definitions and deleting a CRD deletes every object of its kind.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace
  - agent
  - scheduler

# Apart from agent/ and scheduler/, so that deleting one of them does not take the namespace and the other with it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml

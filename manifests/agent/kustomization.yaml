# numafit-agent on every Linux node. Needs ../crds and ../namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: numafit
      app.kubernetes.io/component: agent
resources:
  - rbac.yaml
  - admission-policy.yaml
  - daemonset.yaml
components:
  - ../image

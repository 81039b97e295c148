# numafit-scheduler. Needs ../crds and ../namespace, and NRTs from numafit-agent or another exporter.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: numafit
      app.kubernetes.io/component: scheduler
resources:
  - rbac.yaml
  - flow-schemas.yaml
  - deployment.yaml
  - disruption-budget.yaml
components:
  - ../image

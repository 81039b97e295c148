# Example scrape settings and alerts. They need the Prometheus Operator's CRDs, so no install includes them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: numafit
resources:
  - pod-monitor.yaml
  - alerts.yaml

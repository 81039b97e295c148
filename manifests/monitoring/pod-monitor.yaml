apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: numafit
  namespace: numafit
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: numafit
  podMetricsEndpoints:
    - port: http
      relabelings:
        # The job tells numafit's series from kube-scheduler's of the same name.
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: numafit-$1
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node

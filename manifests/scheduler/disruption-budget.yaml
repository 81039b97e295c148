apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: numafit-scheduler
  namespace: numafit
spec:
  maxUnavailable: 1
  # A replica that is not ready schedules nothing, and must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: scheduler

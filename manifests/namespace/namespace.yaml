apiVersion: v1
kind: Namespace
metadata:
  name: numafit
  labels:
    app.kubernetes.io/name: numafit
    # No lower level allows the agent's hostPath volumes. The scheduler meets "restricted".
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged

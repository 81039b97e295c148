# Try `kubectl scale deployment web --replicas=40`: those that find no zone wait, and none fails.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      schedulerName: numafit
      containers:
        - name: app
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: 6, memory: 1Gi}

apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: numafit-agent
  namespace: numafit
spec:
  template:
    spec:
      containers:
        - name: agent
          volumeMounts:
            - {mountPath: /host/kubelet, $patch: delete}
            - {name: pod-resources, mountPath: /host/pod-resources, readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - {name: kubelet, $patch: delete}
        - name: pod-resources
          hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}

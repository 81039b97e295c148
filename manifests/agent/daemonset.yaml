apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: numafit-agent
  namespace: numafit
spec:
  updateStrategy:
    rollingUpdate:
      # A node takes no zoned pods while its agent restarts. No surge: two agents would write one NRT.
      maxUnavailable: 10%
      maxSurge: 0
  template:
    spec:
      serviceAccountName: numafit-agent
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      # GPU pools are tainted under many names, and any node that takes pods needs a report.
      tolerations:
        - operator: Exists
      enableServiceLinks: false
      securityContext:
        # The kubelet's socket and state files are open to their owner alone. No capability is needed.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          image: numafit
          command: [numafit-agent]
          args:
            - --sysfs=/host/sys
            - --kubelet-state-dir=/host/kubelet
            - --listen=:8080
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # Where the agent asks for the kubelet's /configz.
            - name: NODE_ADDRESS
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          ports:
            - name: http
              containerPort: 8080
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          # No CPU limit: throttling would delay reports, and a Guaranteed agent would hold zoned memory itself.
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # Without propagation this would keep a copy of each pod volume mounted after the kubelet unmounts it.
            - {name: kubelet, mountPath: /host/kubelet, readOnly: true, mountPropagation: HostToContainer}
            # Not all of /sys: readOnly does not reach the mounts below it, and the host's cgroups are one of them.
            - {name: sys-devices, mountPath: /host/sys/devices, readOnly: true, mountPropagation: HostToContainer}
            - {name: sys-bus, mountPath: /host/sys/bus, readOnly: true, mountPropagation: HostToContainer}
            - {name: sys-mm, mountPath: /host/sys/kernel/mm, readOnly: true, mountPropagation: HostToContainer}
      volumes:
        # The folder and not its files: the kubelet replaces its socket at each start and its state at each write.
        - name: kubelet
          hostPath: {path: /var/lib/kubelet, type: Directory}
        - name: sys-devices
          hostPath: {path: /sys/devices, type: Directory}
        - name: sys-bus
          hostPath: {path: /sys/bus, type: Directory}
        - name: sys-mm
          hostPath: {path: /sys/kernel/mm, type: Directory}

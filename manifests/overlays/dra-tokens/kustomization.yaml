# The agent offers the kubelet a token for each DRA device, so that no zone's devices are stranded: docs/dra-tokens.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../namespace
  - ../../agent
  - ../../scheduler
patches:
  - target: {kind: DaemonSet, name: numafit-agent}
    patch: |-
      # Repeat this for each driver whose devices need tokens.
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --dra-token-driver=gpu.nvidia.com
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --device-plugin-dir=/host/device-plugins
      # Writable, because a device plugin must put its socket beside the kubelet's.
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value:
          name: device-plugins
          mountPath: /host/device-plugins
          readOnly: false
          mountPropagation: HostToContainer
      - op: add
        path: /spec/template/spec/volumes/-
        value:
          name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
  - target: {kind: ClusterRole, name: numafit-agent}
    patch: |-
      - op: add
        path: /rules/-
        value:
          apiGroups: [resource.k8s.io]
          resources: [resourceslices]
          verbs: [list, watch]

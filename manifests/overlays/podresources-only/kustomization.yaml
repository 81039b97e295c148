# Of the kubelet's folder, mount only the PodResources socket's: the agent sees no pod volume and no kubelet key.
# It then needs /configz for the policy, and reports a safe bound where the state files would make it exact.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../namespace
  - ../../agent
  - ../../scheduler
patches:
  - path: mounts.yaml
  - target: {kind: DaemonSet, name: numafit-agent}
    patch: |-
      - op: replace
        path: /spec/template/spec/containers/0/args
        value:
          - --sysfs=/host/sys
          - --kubelet-state-dir=
          - --podresources-socket=/host/pod-resources/kubelet.sock
          - --listen=:8080

# A scheduler profile that packs GPUs by weighted scores. The default packs them too, and needs no profile.
# Put your device plugin's resource name in both lists. It has no effect until it is mounted: see docs/configuration.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pack-gpus
  namespace: numafit
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    profiles:
      - schedulerName: numafit
        plugins:
          score:
            enabled:
              - {name: NodeResourceTopologyMatch, weight: 5}
            disabled:
              - name: NodeResourcesBalancedAllocation
        pluginConfig:
          - name: NodeResourceTopologyMatch
            args:
              scoringStrategy:
                type: MostAllocated
                resources:
                  - {name: nvidia.com/gpu, weight: 10}
          # The node-level score would otherwise spread the pods again.
          - name: NodeResourcesFit
            args:
              scoringStrategy:
                type: MostAllocated
                resources:
                  - {name: nvidia.com/gpu, weight: 10}
                  - {name: cpu, weight: 1}
                  - {name: memory, weight: 1}

# Other exporters and schedulers share this CRD, so its schema must accept exactly what theirs does.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    # The API server requires this of any group under k8s.io.
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names:
    kind: NodeResourceTopology
    listKind: NodeResourceTopologyList
    plural: noderesourcetopologies
    singular: noderesourcetopology
    shortNames: [node-res-topo]
  versions:
    - name: v1alpha1
      served: true
      storage: false
      schema:
        openAPIV3Schema:
          description: The zones of the Node with the same name, and what is free in each.
          type: object
          required: [topologyPolicies, zones]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            topologyPolicies:
              description: The kubelet's topology policy and scope as one word, in the first element.
              type: array
              items: {type: string}
            zones: &zones
              description: The parts of the machine that have resources of their own.
              type: array
              items:
                type: object
                required: [name, type]
                properties:
                  name:
                    description: For a NUMA node, `node-` and the kernel's id.
                    type: string
                  type:
                    description: For a NUMA node, `Node`.
                    type: string
                  parent:
                    description: The name of the zone that contains this one.
                    type: string
                  attributes:
                    description: Further facts about this zone.
                    type: array
                    items: &attribute
                      type: object
                      required: [name, value]
                      properties:
                        name: {type: string}
                        value: {type: string}
                  costs:
                    description: The distance from this zone to each named zone. 10 is local.
                    type: array
                    items:
                      type: object
                      required: [name, value]
                      properties:
                        name: {type: string}
                        value: {type: integer, format: int64}
                  resources:
                    description: The amounts of each resource in this zone.
                    type: array
                    items:
                      type: object
                      required: [name, capacity, allocatable, available]
                      properties:
                        name:
                          description: As in a pod's requests, such as `cpu` or `hugepages-1Gi`.
                          type: string
                        capacity:
                          description: All that the zone has.
                          anyOf: [{type: integer}, {type: string}]
                          pattern: '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
                          x-kubernetes-int-or-string: true
                        allocatable:
                          description: The part of the capacity that the kubelet may give to pods.
                          anyOf: [{type: integer}, {type: string}]
                          pattern: '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
                          x-kubernetes-int-or-string: true
                        available:
                          description: The part of the allocatable amount that no pod holds.
                          anyOf: [{type: integer}, {type: string}]
                          pattern: '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
                          x-kubernetes-int-or-string: true
    - name: v1alpha2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The zones of the Node with the same name, and what is free in each.
          type: object
          required: [zones]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            attributes:
              description: Facts about the whole node, such as `topologyManagerPolicy`.
              type: array
              items: *attribute
            topologyPolicies:
              description: Deprecated. The attributes `topologyManagerPolicy` and `topologyManagerScope` override it.
              type: array
              items: {type: string}
            zones: *zones

# Job operators and other schedulers share this CRD, so its schema must accept exactly what theirs does.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
    shortNames: [pg, pgs]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: MinMember, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            A gang, placed whole or not at all. A pod in the same namespace joins it by giving its name in the label
            `scheduling.x-k8s.io/pod-group`.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: What the gang needs in order to start.
              type: object
              properties:
                minMember:
                  description: How many members must have a place before any is bound.
                  type: integer
                  format: int32
                  minimum: 1
                minResources:
                  description: What must be free, over the whole cluster, before the gang is tried.
                  type: object
                  additionalProperties:
                    anyOf: [{type: integer}, {type: string}]
                    pattern: '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
                    x-kubernetes-int-or-string: true
                scheduleTimeoutSeconds:
                  description: How long members may wait for the rest of the gang.
                  type: integer
                  format: int32
            status:
              description: How far the gang has come.
              type: object
              properties:
                phase:
                  description: Pending, Scheduling, Running, Finished, Failed or Unknown.
                  type: string
                running:
                  description: How many members are Running.
                  type: integer
                  format: int32
                succeeded:
                  description: How many members have Succeeded.
                  type: integer
                  format: int32
                failed:
                  description: How many members have Failed.
                  type: integer
                  format: int32
                occupiedBy:
                  description: The owners of a member, each as `namespace/name`, joined by commas.
                  type: string
                scheduleStartTime:
                  description: When a scheduler first tried the gang.
                  type: string
                  format: date-time

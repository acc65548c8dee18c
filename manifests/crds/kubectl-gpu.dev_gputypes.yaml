---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gputypes.kubectl-gpu.dev
spec:
  group: kubectl-gpu.dev
  names:
    kind: GPUType
    listKind: GPUTypeList
    plural: gputypes
    singular: gputype
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.class
      name: Class
      type: string
    - jsonPath: .spec.perNode
      name: Per-Node
      type: integer
    - jsonPath: .status.total
      name: Total
      type: integer
    - jsonPath: .status.free
      name: Free
      type: integer
    - jsonPath: .status.queued
      name: Queued
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          GPUType is one kind of thing that can be reserved, on machines of one shape.
          The controller keeps those labelled kubectl-gpu.dev/discovered current;
          remove that label to take one over.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: GPUTypeSpec is the shape of a type.
            properties:
              architecture:
                description: Architecture is the GPU's family, such as hopper.
                type: string
              class:
                description: Class says whether a unit is a whole GPU, a MIG slice
                  or a CPU.
                enum:
                - GPU
                - Slice
                - CPU
                type: string
              cpu:
                anyOf:
                - type: integer
                - type: string
                description: CPU is what a box requests for each unit, its sidecar
                  included.
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              cpuArchitecture:
                description: CPUArchitecture is the nodes' kubernetes.io/arch.
                type: string
              efa:
                description: |-
                  EFA gives Network to whole-node boxes. Discovery sets it once, and leaves
                  it off for machines whose EFA has no RDMA, where it can hang NCCL.
                type: boolean
              gpuMemory:
                anyOf:
                - type: integer
                - type: string
                description: GPUMemory is the memory of one GPU or slice, when it
                  is known.
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              memory:
                anyOf:
                - type: integer
                - type: string
                description: Memory is what a box gets for each unit, its sidecar
                  included.
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              network:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                  x-kubernetes-int-or-string: true
                description: Network holds the EFA devices and huge pages of one node.
                type: object
              nodeDisk:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  NodeDisk is the ephemeral storage of one node, when it is known. A box's
                  scratch space is its share of this.
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              nodeSelector:
                additionalProperties:
                  type: string
                description: NodeSelector picks the type's nodes.
                type: object
              onGPUNodes:
                description: |-
                  OnGPUNodes lets a CPU type use nodes that have GPUs. Its boxes then take
                  CPU and memory that GPU boxes must wait for.
                type: boolean
              perNode:
                description: PerNode is the number of units on a node. GPUs that are
                  sliced count too.
                maximum: 4096
                minimum: 1
                type: integer
              resource:
                description: Resource is the extended resource that a box requests.
                type: string
              tolerations:
                description: Tolerations are added to every box, beside that of the
                  usual GPU taint.
                items:
                  description: |-
                    The pod this Toleration is attached to tolerates any taint that matches
                    the triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: |-
                        Effect indicates the taint effect to match. Empty means match all taint effects.
                        When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: |-
                        Key is the taint key that the toleration applies to. Empty means match all taint keys.
                        If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                      type: string
                    operator:
                      description: |-
                        Operator represents a key's relationship to the value.
                        Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                        Exists is equivalent to wildcard for value, so that a pod can
                        tolerate all taints of a particular category.
                        Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                      type: string
                    tolerationSeconds:
                      description: |-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                        it is not set, which means tolerate the taint forever (do not evict). Zero and
                        negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: |-
                        Value is the taint value the toleration matches to.
                        If the operator is Exists, the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                type: array
            required:
            - class
            - cpu
            - memory
            - perNode
            type: object
            x-kubernetes-validations:
            - message: a GPU or Slice type names a resource, and a CPU type does not
              rule: (self.class == 'CPU') != has(self.resource)
          status:
            description: GPUTypeStatus is the scheduler's account of a type.
            properties:
              free:
                description: Free counts the units that nobody holds, on usable nodes.
                type: integer
              maxSize:
                description: MaxSize is the largest request that an empty, healthy
                  cluster could hold.
                type: integer
              onDemand:
                description: OnDemand says how more can come to be, if they can.
                type: string
              outages:
                description: Outages are soonest first.
                items:
                  description: Outage is a time in which some of a type's nodes take
                    no boxes.
                  properties:
                    end:
                      description: End is unset when none is known.
                      format: date-time
                      type: string
                    nodes:
                      type: integer
                    reason:
                      type: string
                    start:
                      description: Start is unset for one that was not planned.
                      format: date-time
                      type: string
                  required:
                  - nodes
                  - reason
                  type: object
                type: array
              queued:
                description: Queued counts waiting reservations.
                type: integer
              sizes:
                description: Sizes says when requests could start, counting the queue.
                items:
                  description: SizeWindows lists when a request of one size could
                    run.
                  properties:
                    listed:
                      description: Listed marks the sizes that `availability` shows.
                      type: boolean
                    size:
                      type: integer
                    windows:
                      description: |-
                        Windows are in order of start, and each is longer than the one before.
                        There are none when no start can be foreseen.
                      items:
                        description: |-
                          Window is a time in which a box could run, after allowing for start-up,
                          grace and teardown.
                        properties:
                          end:
                            description: End is unset when nothing follows.
                            format: date-time
                            type: string
                          start:
                            description: Start is unset for now.
                            format: date-time
                            type: string
                        type: object
                      type: array
                  required:
                  - size
                  type: object
                type: array
              spot:
                description: Spot counts the units that only --spot can have. They
                  are not in Free.
                type: integer
              total:
                description: Total counts the units on all of the type's nodes.
                type: integer
              unavailable:
                description: |-
                  Unavailable counts unhealthy units, and those on nodes that are not
                  ready, cordoned, tainted or departing.
                type: integer
              updatedAt:
                description: UpdatedAt is when these figures last changed.
                format: date-time
                type: string
            required:
            - free
            - maxSize
            - queued
            - total
            - unavailable
            - updatedAt
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}

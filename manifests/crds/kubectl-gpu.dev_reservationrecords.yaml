---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: reservationrecords.kubectl-gpu.dev
spec:
  group: kubectl-gpu.dev
  names:
    kind: ReservationRecord
    listKind: ReservationRecordList
    plural: reservationrecords
    singular: reservationrecord
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .reservation.name
      name: Reservation
      type: string
    - jsonPath: .reservation.owner
      name: Owner
      type: string
    - jsonPath: .reservation.type
      name: Type
      type: string
    - jsonPath: .reservation.gpus
      name: GPUs
      type: integer
    - jsonPath: .reservation.state
      name: State
      type: string
    - jsonPath: .reservation.createdAt
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ReservationRecord outlives a reservation's pods. The controller opens it on
          first sight and closes it at the end. Its name is the reservation's UID.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          history:
            description: History is what happened to a reservation's pods.
            properties:
              events:
                description: Events are Kubernetes' warnings. A record has them only
                  for a box that never ran or failed.
                items:
                  description: Milestone is something that happened. Kubernetes' own
                    times are whole seconds.
                  properties:
                    at:
                      format: date-time
                      type: string
                    what:
                      type: string
                  required:
                  - at
                  - what
                  type: object
                type: array
              milestones:
                description: Milestones are in order.
                items:
                  description: Milestone is something that happened. Kubernetes' own
                    times are whole seconds.
                  properties:
                    at:
                      format: date-time
                      type: string
                    what:
                      type: string
                  required:
                  - at
                  - what
                  type: object
                type: array
              oomKills:
                items:
                  description: OOMKills counts the times that one container ran out
                    of memory.
                  properties:
                    container:
                      type: string
                    count:
                      type: integer
                    last:
                      format: date-time
                      type: string
                    rank:
                      type: integer
                  required:
                  - container
                  - count
                  - last
                  - rank
                  type: object
                type: array
            type: object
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
          options:
            description: |-
              Options are the parts of a request that `reserve --like` repeats, beyond
              those in Reservation.
            properties:
              envNames:
                description: EnvNames lists the --env variables. Their values are
                  not kept.
                items:
                  type: string
                type: array
              job:
                description: Job is set for a reservation that `submit` made.
                type: boolean
              jupyter:
                type: boolean
              nodeAffinity:
                description: |-
                  A node selector represents the union of the results of one or more label queries
                  over a set of nodes; that is, it represents the OR of the selectors represented
                  by the node selector terms.
                properties:
                  nodeSelectorTerms:
                    description: Required. A list of node selector terms. The terms
                      are ORed.
                    items:
                      description: |-
                        A null or empty node selector term matches no objects. The requirements of
                        them are ANDed.
                        The TopologySelectorTerm type implements a subset of the NodeSelectorTerm.
                      properties:
                        matchExpressions:
                          description: A list of node selector requirements by node's
                            labels.
                          items:
                            description: |-
                              A node selector requirement is a selector that contains values, a key, and an operator
                              that relates the key and values.
                            properties:
                              key:
                                description: The label key that the selector applies
                                  to.
                                type: string
                              operator:
                                description: |-
                                  Represents a key's relationship to a set of values.
                                  Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                type: string
                              values:
                                description: |-
                                  An array of string values. If the operator is In or NotIn,
                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                  the values array must be empty. If the operator is Gt or Lt, the values
                                  array must have a single element, which will be interpreted as an integer.
                                  This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchFields:
                          description: A list of node selector requirements by node's
                            fields.
                          items:
                            description: |-
                              A node selector requirement is a selector that contains values, a key, and an operator
                              that relates the key and values.
                            properties:
                              key:
                                description: The label key that the selector applies
                                  to.
                                type: string
                              operator:
                                description: |-
                                  Represents a key's relationship to a set of values.
                                  Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                type: string
                              values:
                                description: |-
                                  An array of string values. If the operator is In or NotIn,
                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                  the values array must be empty. If the operator is Gt or Lt, the values
                                  array must have a single element, which will be interpreted as an integer.
                                  This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                      x-kubernetes-map-type: atomic
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - nodeSelectorTerms
                type: object
                x-kubernetes-map-type: atomic
              profiling:
                type: boolean
              ref:
                type: string
              repo:
                type: string
              seconds:
                description: Seconds is the duration that was asked for.
                format: int64
                type: integer
              sharedFolder:
                description: SharedFolder is set for a job whose folder is on shared
                  storage.
                type: boolean
              spot:
                type: boolean
              sshKeys:
                items:
                  type: string
                type: array
            type: object
          reservation:
            description: Reservation is a reservation as the plugin prints it and
              a record keeps it.
            properties:
              bookedFor:
                description: BookedFor is the start that --at asked for.
                format: date-time
                type: string
              cpus:
                description: CPUs is set for a CPU box.
                type: integer
              createdAt:
                format: date-time
                type: string
              disk:
                type: string
              diskID:
                type: string
              earlierIdleSeconds:
                type: integer
              endedAt:
                format: date-time
                type: string
              exitStatus:
                description: |-
                  ExitStatus is set once a job has ended and its programs have gone. It is 0 only
                  if the job ran to its end and succeeded, or released its box.
                type: integer
              expectedStart:
                format: date-time
                type: string
              expiresAt:
                format: date-time
                type: string
              extendableUntil:
                description: ExtendableUntil is the latest end that `extend` would
                  grant now.
                format: date-time
                type: string
              gpus:
                description: GPUs counts GPUs or slices over all nodes.
                type: integer
              guests:
                items:
                  type: string
                type: array
              id:
                description: ID tells reservations of the same name apart.
                type: string
              idleSince:
                description: IdleSince is set while nobody uses it, and EarlierIdleSeconds
                  adds up the spells before.
                format: date-time
                type: string
              image:
                type: string
              name:
                type: string
              nodes:
                description: Nodes are in order of rank.
                items:
                  type: string
                type: array
              notices:
                description: Notices warn of what could end it early.
                items:
                  type: string
                type: array
              owner:
                type: string
              reason:
                description: Reason says why it waits, or why it ended.
                type: string
              startBy:
                description: StartBy is the promise.
                format: date-time
                type: string
              startedAt:
                format: date-time
                type: string
              state:
                description: State is where a reservation is in its life.
                enum:
                - Queued
                - Starting
                - Active
                - Degraded
                - Completed
                - Expired
                - Cancelled
                - Failed
                type: string
              type:
                type: string
              uid:
                description: UID is that of the rank 0 pod.
                type: string
            required:
            - createdAt
            - disk
            - gpus
            - id
            - image
            - name
            - nodes
            - owner
            - reason
            - state
            - type
            - uid
            type: object
        required:
        - reservation
        type: object
    served: true
    storage: true
    subresources: {}

---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gpuplans.kubectl-gpu.dev
spec:
  group: kubectl-gpu.dev
  names:
    kind: GPUPlan
    listKind: GPUPlanList
    plural: gpuplans
    singular: gpuplan
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          GPUPlan is the scheduler's checkpoint for the GPUType of the same name. A new
          leader resumes from it. Only the scheduler writes it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          bookings:
            description: Bookings holds every reservation that waits.
            items:
              description: Booking is a waiting reservation's place in the plan.
              properties:
                needs:
                  description: Needs is how many units it is short of, when it waits
                    for nothing but room.
                  type: integer
                nodes:
                  description: Nodes are in order of rank.
                  items:
                    type: string
                  type: array
                reason:
                  description: Reason says why there is no start, or why the start
                    is after the promise.
                  type: string
                soonerZone:
                  description: SoonerZone is where it could have started much sooner,
                    if its disk were there.
                  type: string
                start:
                  description: |-
                    Start is the expected start in Unix milliseconds, or unset when none can
                    be foreseen.
                  format: int64
                  type: integer
                uid:
                  description: UID is that of the reservation's rank 0 pod.
                  type: string
              required:
              - uid
              type: object
            type: array
            x-kubernetes-list-type: atomic
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          layouts:
            description: Layouts are for the controller to apply. Their nodes are
              empty, and kept so.
            items:
              description: NodeLayout asks for a node to be re-sliced.
              properties:
                asked:
                  format: date-time
                  type: string
                node:
                  type: string
                sliced:
                  description: Sliced has an entry for each GPU that is cut.
                  items:
                    additionalProperties:
                      type: integer
                    type: object
                  type: array
              required:
              - asked
              - node
              type: object
            type: array
            x-kubernetes-list-type: atomic
          limits:
            description: Limits holds the live boxes whose extension a booking limits,
              soonest end first.
            items:
              description: ExtensionLimit is how far a box can be extended without
                breaking a promise.
              properties:
                uid:
                  description: |-
                    UID is a type that holds unique ID values, including UUIDs.  Because we
                    don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                    intent and helps make sure that UIDs and names do not get conflated.
                  type: string
                until:
                  format: date-time
                  type: string
              required:
              - uid
              - until
              type: object
            type: array
            x-kubernetes-list-type: atomic
          metadata:
            type: object
          timelines:
            description: Timelines hold the first MaxTimelines nodes, by name.
            items:
              description: Timeline is how one node's units of a type are planned
                to be used.
              properties:
                node:
                  type: string
                steps:
                  items:
                    description: Step is a node's use until a time. The first begins
                      now.
                    properties:
                      booked:
                        type: integer
                      closed:
                        description: Closed is set during maintenance, and after the
                          node's end.
                        type: boolean
                      running:
                        type: integer
                      until:
                        description: Until is in Unix milliseconds.
                        format: int64
                        type: integer
                    required:
                    - booked
                    - running
                    - until
                    type: object
                  type: array
                total:
                  description: Total is the units that boxes can have, and is 0 on
                    a node that is unavailable.
                  type: integer
              required:
              - node
              - total
              type: object
            type: array
            x-kubernetes-list-type: atomic
        type: object
    served: true
    storage: true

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
            type: string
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
            type: string
          metadata:
            type: object
          timelines:
            description: Timelines hold the first MaxTimelines nodes, by name.
            type: string
        type: object
    served: true
    storage: true

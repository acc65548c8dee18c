---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: gpupolicies.kubectl-gpu.dev
spec:
  group: kubectl-gpu.dev
  names:
    kind: GPUPolicy
    listKind: GPUPolicyList
    plural: gpupolicies
    singular: gpupolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: GPUPolicy holds the cluster's settings. It is optional, and so
          is each field.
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
            description: GPUPolicySpec holds the settings.
            properties:
              bookingHorizon:
                description: BookingHorizon is how far ahead --at can book. The default
                  is 720h.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              clusterDomain:
                description: ClusterDomain is the cluster's DNS domain. The default
                  is cluster.local.
                type: string
              defaultDuration:
                description: DefaultDuration is used when a request names none. The
                  default is 8h.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              defaultImage:
                description: |-
                  DefaultImage is used when a request names none. Unset, it is a PyTorch
                  devel image, or on Arm nodes a Python one.
                type: string
              grace:
                description: Grace is the time from SIGTERM to SIGKILL. The default
                  is 2m.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              maxCPUDuration:
                description: MaxCPUDuration is the longest that a CPU box runs. The
                  default is 168h.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              maxDuration:
                description: MaxDuration is the longest first request for GPUs. The
                  default is 24h.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              maxTotalDuration:
                description: |-
                  MaxTotalDuration is the longest that a GPU box runs, extensions included.
                  The default is 48h.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              minDuration:
                description: MinDuration is the shortest request. The default is 1m.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              nodeSelector:
                additionalProperties:
                  type: string
                description: NodeSelector limits boxes to these nodes. Unset, all
                  nodes are used.
                type: object
              profilingNodeSelector:
                additionalProperties:
                  type: string
                description: |-
                  ProfilingNodeSelector picks the nodes on which DCGM does not hold the GPU
                  counters. Unset, a --profiling box can go to any node.
                type: object
              promiseSlack:
                description: |-
                  PromiseSlack is added to an expected start to make the promise. The
                  default is 1h.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              promiseSlackPercent:
                description: PromiseSlackPercent of the expected wait is added too.
                  The default is 25.
                maximum: 1000
                minimum: 0
                type: integer
              protection:
                description: |-
                  Protection says how nodes that a promise needs are kept from other pods.
                  The default is None.
                enum:
                - None
                - Taint
                - Extender
                type: string
              recordRetention:
                description: |-
                  RecordRetention is how long a record is kept after its reservation ends.
                  The default is 2160h, which is 90 days.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              shellUID:
                description: ShellUID is the user that shells run as. The default
                  is root.
                maximum: 2147483647
                minimum: 0
                type: integer
              startup:
                description: |-
                  Startup is booked ahead of every box for attaching and pulling. Start-up
                  time within it is not taken from the user's hours. The default is 10m.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              teardown:
                description: |-
                  Teardown is booked after the grace, for the kubelet to free the GPUs. The
                  default is 30s.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              warnings:
                description: |-
                  Warnings are the times before the end at which terminals are warned. The
                  default is 30m, 15m and 5m.
                items:
                  description: Duration is a length of time such as "90s" or "1h30m".
                  minLength: 2
                  pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                  type: string
                maxItems: 16
                type: array
            type: object
        type: object
        x-kubernetes-validations:
        - message: the policy must be named default
          rule: self.metadata.name == 'default'
    served: true
    storage: true

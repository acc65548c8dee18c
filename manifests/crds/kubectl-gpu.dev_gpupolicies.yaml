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
              aws:
                description: AWSPolicy has the controller ask EC2 about the nodes.
                properties:
                  instanceTypes:
                    description: InstanceTypes are EC2 types that each get a GPUType
                      while they have no node, so that they can be asked for.
                    items:
                      type: string
                    maxItems: 100
                    type: array
                  region:
                    description: Region is the cluster's, such as us-east-2.
                    pattern: ^[a-z0-9-]{3,30}$
                    type: string
                required:
                - region
                type: object
              bookedPerUser:
                description: |-
                  BookedPerUser is how many of a user's waiting requests for one type have a
                  promise at a time. The default is 5.
                minimum: 1
                type: integer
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
              disks:
                description: DiskPolicy holds the settings of users' disks.
                properties:
                  archiveAfter:
                    description: |-
                      ArchiveAfter is how long a disk may sit idle before only its snapshot is
                      kept. Unset, disks are never archived.
                    minLength: 2
                    pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                    type: string
                  keepDeleted:
                    description: |-
                      KeepDeleted is how long a deleted disk can be brought back, and how long
                      what a restore replaced is kept. The default is 720h, which is 30 days.
                    minLength: 2
                    pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                    type: string
                  keepSnapshots:
                    description: |-
                      KeepSnapshots is how many automatic snapshots a disk keeps, unless it says
                      otherwise. With 0, none is taken after a reservation. The default is 5.
                    maximum: 50
                    minimum: 0
                    type: integer
                  perUser:
                    description: |-
                      PerUser is the most disks that one user can have, unless their quota says
                      otherwise. The default is 50.
                    minimum: 0
                    type: integer
                  size:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Size is that of a disk that names none. The default
                      is 100Gi.
                    maxLength: 32
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a size like 100Gi
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^[0-9.]+([KMGTP]i|[mkMGTP])?$'')'
                  sizePerUser:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      SizePerUser is the most that those disks can add up to, unless their quota
                      says otherwise. The default is 10Ti, or size if that is more.
                    maxLength: 32
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a size like 100Gi
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^[0-9.]+([KMGTP]i|[mkMGTP])?$'')'
                  snapshotClass:
                    description: SnapshotClass makes the snapshots. The default is
                      the driver's.
                    type: string
                  storageClass:
                    description: StorageClass makes the volumes. The default is the
                      cluster's.
                    type: string
                type: object
              grace:
                description: Grace is the time from SIGTERM to SIGKILL. The default
                  is 2m.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              grow:
                additionalProperties:
                  type: integer
                description: Grow names the types for which an autoscaler adds nodes,
                  each with the most nodes that it can have.
                type: object
              idle:
                description: IdlePolicy has the controller look for boxes that nobody
                  uses.
                properties:
                  after:
                    description: After is how long a box goes unused before it shows
                      as idle. The default is 15m.
                    minLength: 2
                    pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                    type: string
                  endAfter:
                    description: EndAfter is how long a box may be idle while others
                      wait for its GPUs. Unset, none is ended.
                    minLength: 2
                    pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                    type: string
                  prometheus:
                    description: Prometheus is the URL of a server that has the DCGM
                      exporter's metrics. Unset, only SSH counts.
                    pattern: ^https?://.+
                    type: string
                  warning:
                    description: Warning is the time from telling its terminals until
                      it is ended. The default is 15m.
                    minLength: 2
                    pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: endAfter needs prometheus, because no box is ended while
                    its GPUs' use is unknown
                  rule: '!has(self.endAfter) || has(self.prometheus)'
              images:
                description: ImagePolicy holds the settings for pulling and building.
                properties:
                  prePull:
                    description: PrePull pulls the default image on every GPU node,
                      and a queued request's on its planned nodes.
                    type: boolean
                  repository:
                    description: |-
                      Repository is where --dockerfile builds are pushed, such as registry.example.com/boxes.
                      Begin it with http:// for a registry without TLS.
                    pattern: ^(http://)?[A-Za-z0-9.:-]+(/[a-z0-9._-]+)+$
                    type: string
                type: object
              maintenance:
                description: Maintenance holds the times in which no box is planned
                  on some nodes.
                items:
                  description: Maintenance is a time in which no box is planned on
                    some nodes.
                  properties:
                    end:
                      description: End is an RFC 3339 time after the start.
                      format: date-time
                      type: string
                    node:
                      description: Node is one node's name.
                      type: string
                    reason:
                      description: Reason is shown to users.
                      maxLength: 200
                      minLength: 1
                      type: string
                    start:
                      description: Start is an RFC 3339 time.
                      format: date-time
                      type: string
                    type:
                      description: Type means every node of a GPUType.
                      type: string
                  required:
                  - end
                  - reason
                  - start
                  type: object
                  x-kubernetes-validations:
                  - message: name a node or a type, and not both
                    rule: has(self.node) != has(self.type)
                  - message: the end must be after the start
                    rule: self.end > self.start
                maxItems: 200
                type: array
              maxAhead:
                description: |-
                  MaxAhead is how much time one user's reservations of one kind of GPU can take
                  up without a break, and how much can be promised to those that wait. It
                  cannot be set below maxTotalDuration. The default is 55h.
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
              mig:
                description: MIGPolicy has NVIDIA's mig-manager change how nodes are
                  sliced.
                properties:
                  configDelay:
                    description: ConfigDelay is how long a new entry in the ConfigMap
                      takes to reach mig-manager. The default is 2m.
                    minLength: 2
                    pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                    type: string
                  fixed:
                    description: Fixed layouts are kept on their nodes. A node has
                      the first that selects it.
                    items:
                      description: FixedLayout is how some nodes are always sliced.
                      properties:
                        nodeSelector:
                          additionalProperties:
                            type: string
                          description: NodeSelector picks the nodes.
                          minProperties: 1
                          type: object
                        sliced:
                          description: 'Sliced has an entry for each GPU that is cut,
                            such as {1g: 2, 2g: 1, 3g: 1}. The rest stay whole.'
                          items:
                            additionalProperties:
                              type: integer
                            type: object
                          maxItems: 16
                          type: array
                      required:
                      - nodeSelector
                      type: object
                    maxItems: 100
                    type: array
                  namespace:
                    description: Namespace holds mig-manager and its ConfigMap, kubectl-gpu-mig.
                      The default is gpu-operator.
                    type: string
                  onDemand:
                    additionalProperties:
                      type: string
                    description: OnDemand selects the nodes that are sliced to suit
                      the queue, unless they have a fixed layout.
                    type: object
                  settle:
                    description: Settle is the least time between two changes of one
                      node on demand. The default is 30m.
                    minLength: 2
                    pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                    type: string
                  timeout:
                    description: Timeout is how long a change may take before it counts
                      as failed. The default is 20m.
                    minLength: 2
                    pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                    type: string
                type: object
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
              profilingGroups:
                description: |-
                  ProfilingGroups are the Kubernetes groups whose members may use --profiling.
                  Unset, nobody may.
                items:
                  type: string
                maxItems: 100
                type: array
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
                description: PromiseSlackPercent is the part of the expected wait
                  that is added too. The default is 25.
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
              quotas:
                description: Quotas are in order of precedence.
                items:
                  description: |-
                    Quota limits some users. A user has the first that names them, and also every
                    one that names them and is held together.
                  properties:
                    bookingHorizon:
                      description: BookingHorizon replaces the policy's.
                      minLength: 2
                      pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                      type: string
                    diskSize:
                      anyOf:
                      - type: integer
                      - type: string
                      description: DiskSize is the most that those disks can add up
                        to. It replaces disks.sizePerUser.
                      maxLength: 32
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: write a size like 100Gi
                        rule: 'type(self) == int ? self >= 0 : self.matches(''^[0-9.]+([KMGTP]i|[mkMGTP])?$'')'
                    disks:
                      description: Disks is the most disks, not counting deleted ones.
                        It replaces disks.perUser.
                      minimum: 0
                      type: integer
                    gpus:
                      additionalProperties:
                        format: int32
                        type: integer
                      description: |-
                        GPUs is the most that can be held at once, by type, or with "*" in all. A slice counts as
                        its share of its GPU, so a slice's type cannot be a key. A request that would
                        pass it waits.
                      maxProperties: 100
                      type: object
                      x-kubernetes-validations:
                      - message: a quota cannot be negative
                        rule: self.all(key, self[key] >= 0)
                    groups:
                      description: Groups are Kubernetes groups whose members it names.
                      items:
                        type: string
                      type: array
                    maxAhead:
                      description: MaxAhead replaces the policy's.
                      minLength: 2
                      pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                      type: string
                    maxDuration:
                      additionalProperties:
                        description: Duration is a length of time such as "90s" or
                          "1h30m".
                        minLength: 2
                        pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                        type: string
                      description: MaxDuration replaces the policy's, by type or "*".
                      type: object
                    maxTotalDuration:
                      additionalProperties:
                        description: Duration is a length of time such as "90s" or
                          "1h30m".
                        minLength: 2
                        pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                        type: string
                      description: MaxTotalDuration replaces the policy's, by type
                        or "*".
                      type: object
                    name:
                      description: Name appears in refusals.
                      maxLength: 63
                      minLength: 1
                      type: string
                    queued:
                      description: Queued is the most reservations that can wait.
                        The default is 1000.
                      minimum: 1
                      type: integer
                    together:
                      description: Together makes GPUs a limit on all of them at once,
                        not on each.
                      type: boolean
                    users:
                      description: Users are those whom it names, by login or short
                        name. With no users and no groups, it names everyone.
                      items:
                        type: string
                      type: array
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a quota that is held together can limit only gpus
                    rule: '!has(self.together) || !self.together || !(has(self.queued)
                      || has(self.bookingHorizon) || has(self.maxAhead) || has(self.disks)
                      || has(self.diskSize) || has(self.maxDuration) || has(self.maxTotalDuration))'
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              recordRetention:
                description: |-
                  RecordRetention is how long a record is kept after its reservation ends.
                  The default is 2160h, which is 90 days.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              scratch:
                anyOf:
                - type: integer
                - type: string
                description: |-
                  Scratch is how much of its node's disk one box can fill. Unset, it is the
                  box's share of that disk.
                maxLength: 32
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: write a size like 100Gi
                  rule: 'type(self) == int ? self >= 0 : self.matches(''^[0-9.]+([KMGTP]i|[mkMGTP])?$'')'
              shared:
                description: SharedStorage names ReadWriteMany claims. A box gets
                  those that its namespace has.
                properties:
                  compilerCacheClaim:
                    description: CompilerCacheClaim holds the team's ccache, at /ccache.
                    type: string
                  compilerCacheSize:
                    anyOf:
                    - type: integer
                    - type: string
                    description: CompilerCacheSize is its limit. The default is 100Gi.
                    maxLength: 32
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a size like 100Gi
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^[0-9.]+([KMGTP]i|[mkMGTP])?$'')'
                  datasetClaims:
                    description: DatasetClaims are each mounted read-only, at /datasets/CLAIM.
                    items:
                      type: string
                    maxItems: 32
                    type: array
                  git:
                    description: GitCache keeps mirrors that make clones fast.
                    properties:
                      claim:
                        description: Claim holds the mirrors, and is read-only to
                          boxes.
                        type: string
                      image:
                        description: Image has git, for the pod that updates them.
                          The default is Docker Hub's buildpack-deps:bookworm-scm.
                        type: string
                      refresh:
                        description: Refresh is the time between updates. The default
                          is 1h.
                        minLength: 2
                        pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                        type: string
                      repositories:
                        additionalProperties:
                          type: string
                        description: |-
                          Repositories maps a short name to a URL that needs no credentials. Their
                          submodules are mirrored too.
                        maxProperties: 100
                        type: object
                    type: object
                  personalClaim:
                    description: PersonalClaim holds a private folder for each user,
                      at /shared-personal.
                    type: string
                type: object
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
                  Teardown is booked after the grace, for the kubelet to free the GPUs. A job
                  gets as long again before it, to gather and hand over its files. The
                  default is 30s.
                minLength: 2
                pattern: ^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$
                type: string
              userNames:
                description: |-
                  UserNames turns long login names into short ones, by cutting off both ends. A
                  login that does not begin with prefix is left as it is. A short name belongs to
                  the first login that uses it, and any other is refused.
                properties:
                  personal:
                    description: |-
                      Personal is a regular expression for the short names that each stand for one
                      person whose login changes. Every login that begins with prefix and shortens to
                      such a name is taken for that person.
                    maxLength: 5000
                    type: string
                    x-kubernetes-validations:
                    - message: it must be a regular expression
                      rule: '''''.find(self) == '''''
                  prefix:
                    description: Prefix is a regular expression, such as `oidc:`.
                      The other fields need it.
                    maxLength: 500
                    type: string
                    x-kubernetes-validations:
                    - message: it must be a regular expression
                      rule: '''''.find(self) == '''''
                  suffix:
                    description: Suffix is a regular expression, such as `@example\.com`.
                    maxLength: 500
                    type: string
                    x-kubernetes-validations:
                    - message: it must be a regular expression
                      rule: '''''.find(self) == '''''
                type: object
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

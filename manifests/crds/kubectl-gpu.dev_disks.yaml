---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: disks.kubectl-gpu.dev
spec:
  group: kubectl-gpu.dev
  names:
    kind: Disk
    listKind: DiskList
    plural: disks
    singular: disk
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.name
      name: Disk
      type: string
    - jsonPath: .spec.owner
      name: Owner
      type: string
    - jsonPath: .status.size
      name: Size
      type: string
    - jsonPath: .status.zone
      name: Zone
      type: string
    - jsonPath: .spec.deleted
      name: Deleted
      type: boolean
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Disk is a user's home. Its object's name is a permanent id, which is also the
          name of its PersistentVolumeClaim. The claim and the snapshots hold the data
          and are not owned by this object, so deleting it, or its definition, loses
          nothing: the controller makes it again from them.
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
            description: DiskSpec is what the owner wants.
            properties:
              deleted:
                description: Deleted disks are destroyed after the policy's keepDeleted.
                type: boolean
              keep:
                description: Keep is how many automatic snapshots to keep. Unset,
                  it is the policy's.
                maximum: 50
                minimum: 0
                type: integer
              name:
                description: Name is what the owner calls it.
                pattern: ^[a-z]([a-z0-9-]{0,38}[a-z0-9])?$
                type: string
              owner:
                description: Owner is a Kubernetes user name. Only an admin can change
                  it.
                minLength: 1
                type: string
              request:
                description: Request is carried out once for each new id.
                properties:
                  action:
                    description: DiskAction is something that is done to a disk.
                    enum:
                    - Snapshot
                    - DeleteSnapshot
                    - Restore
                    - Move
                    - Archive
                    type: string
                  id:
                    maxLength: 64
                    minLength: 1
                    type: string
                  snapshot:
                    description: Snapshot is the one to restore or delete.
                    maxLength: 253
                    type: string
                  zone:
                    description: Zone is where to move to.
                    maxLength: 63
                    type: string
                required:
                - action
                - id
                type: object
              size:
                anyOf:
                - type: integer
                - type: string
                description: Size can only grow. Unset, it is the policy's or the
                  source's.
                maxLength: 32
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: write a size like 100Gi
                  rule: 'type(self) == int ? self >= 0 : self.matches(''^[0-9.]+([KMGTP]i|[mkMGTP])?$'')'
              source:
                description: Source is what the disk begins as a copy of. Unset, it
                  begins empty.
                properties:
                  claim:
                    description: Claim is a PersistentVolumeClaim. Only an admin can
                      name one.
                    maxLength: 253
                    type: string
                  disk:
                    description: Disk is the id of another disk of the same owner.
                    maxLength: 253
                    type: string
                  snapshot:
                    description: Snapshot is a VolumeSnapshot. Only an admin can name
                      one.
                    maxLength: 253
                    type: string
                type: object
            required:
            - name
            - owner
            type: object
            x-kubernetes-validations:
            - message: a disk's source cannot change
              rule: has(self.source) == has(oldSelf.source) && (!has(self.source)
                || self.source == oldSelf.source)
          status:
            description: |-
              DiskStatus is the controller's account of a disk, and its notes for resuming
              after a crash.
            properties:
              answered:
                description: |-
                  Answered is the id of the last request that was finished, and Refusal why
                  it was not carried out.
                type: string
              archived:
                description: Archived disks have only their snapshots, until they
                  are next asked for.
                type: boolean
              base:
                description: |-
                  Base is the VolumeSnapshot that the claim is made from, and BaseZone where.
                  They stay until a box has mounted the new volume.
                type: string
              baseZone:
                type: string
              deletedAt:
                format: date-time
                type: string
              hasData:
                description: HasData is set once the disk has had a volume or a source.
                type: boolean
              holder:
                description: Holder names the reservation that has the disk.
                type: string
              lastSaved:
                description: LastSaved is the last reservation after which a snapshot
                  was taken.
                type: string
              lastUsed:
                format: date-time
                type: string
              message:
                description: Message is set while the disk cannot be used, and reads
                  on from "the disk".
                type: string
              observedGeneration:
                description: ObservedGeneration is the version of the spec that this
                  answers.
                format: int64
                type: integer
              oldVolumes:
                description: OldVolumes are the PersistentVolumes that are kept until
                  then too.
                items:
                  type: string
                type: array
              operation:
                description: Operation is the replacement of the volume that is under
                  way.
                properties:
                  action:
                    description: DiskAction is something that is done to a disk.
                    enum:
                    - Snapshot
                    - DeleteSnapshot
                    - Restore
                    - Move
                    - Archive
                    type: string
                  after:
                    description: After is the last reservation that had the disk when
                      this began.
                    type: string
                  attempt:
                    description: |-
                      Attempt names the snapshot that this takes, so that it never relies on one
                      that was cut earlier. Unset, the request's id does.
                    type: string
                  automatic:
                    description: Automatic ones are the controller's own idea.
                    type: boolean
                  claim:
                    description: Claim is the one being replaced.
                    type: string
                  id:
                    maxLength: 64
                    minLength: 1
                    type: string
                  snapshot:
                    description: Snapshot is the one to restore or delete.
                    maxLength: 253
                    type: string
                  zone:
                    description: Zone is where to move to.
                    maxLength: 63
                    type: string
                required:
                - action
                - id
                type: object
              purging:
                description: |-
                  Purging is set before anything of a deleted disk is destroyed. From then on
                  it cannot be undeleted.
                type: boolean
              refusal:
                type: string
              size:
                anyOf:
                - type: integer
                - type: string
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              snapshots:
                items:
                  description: Snapshot is one of a disk's VolumeSnapshots.
                  properties:
                    createdAt:
                      format: date-time
                      type: string
                    keptUntil:
                      description: KeptUntil is set while this holds what a restore
                        replaced. It is not pruned before then.
                      format: date-time
                      type: string
                    name:
                      description: Name is short. The object's name is the disk's
                        id, a hyphen and this.
                      type: string
                    ready:
                      type: boolean
                    reason:
                      type: string
                  required:
                  - createdAt
                  - name
                  - ready
                  - reason
                  type: object
                type: array
              warning:
                description: Warning is a fault that does not stop the disk from being
                  used.
                type: string
              zone:
                description: Zone is unset while there is no volume, or it can be
                  used anywhere.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'it is too late to undelete this disk: its time is up, and it is
            being destroyed'
          rule: '!oldSelf.?status.?purging.orValue(false) || self.spec.?deleted.orValue(false)'
    served: true
    storage: true
    subresources:
      status: {}

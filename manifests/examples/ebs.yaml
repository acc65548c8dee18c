# Disks on Amazon EBS. gp3's default of 125 MiB/s and 3,000 IOPS makes builds slow.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: kubectl-gpu-gp3
provisioner: ebs.csi.aws.com
parameters:
  type: gp3
  iops: "10000"
  throughput: "1000"
  encrypted: "true"
  # The rate, in MiB/s, at which a volume made from a snapshot fills.
  volumeInitializationRate: "300"
# The volume is made in the zone where the first box lands.
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: kubectl-gpu-ebs
driver: ebs.csi.aws.com
deletionPolicy: Delete
---
apiVersion: kubectl-gpu.dev/v1alpha1
kind: GPUPolicy
metadata:
  name: default
spec:
  disks:
    storageClass: kubectl-gpu-gp3
    snapshotClass: kubectl-gpu-ebs

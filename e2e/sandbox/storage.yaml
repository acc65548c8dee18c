apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: disks.sandbox.test
spec:
  attachRequired: false
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: zonal
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: disks.sandbox.test
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
# For ReadWriteMany claims.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: shared
provisioner: disks.sandbox.test
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: zonal
  annotations: {snapshot.storage.kubernetes.io/is-default-class: "true"}
driver: disks.sandbox.test
deletionPolicy: Delete

# This is install.yaml. The namespace for boxes is apart, in boxes/, so that
# uninstalling cannot delete its disks.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds
  - system

# Everything: the components, and the default namespace for boxes.
# To uninstall, delete only `system`, which leaves boxes and disks alone.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds
  - system
  - boxes

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubectl-gpu.dev_disks.yaml
  - kubectl-gpu.dev_gpuplans.yaml
  - kubectl-gpu.dev_gpupolicies.yaml
  - kubectl-gpu.dev_gputypes.yaml
  - kubectl-gpu.dev_reservationrecords.yaml
# These hold records and settings, so they can be left out of an uninstall.
labels:
  - pairs: {kubectl-gpu.dev/stored: "true"}
commonAnnotations:
  helm.sh/resource-policy: keep

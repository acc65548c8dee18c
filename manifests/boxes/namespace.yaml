apiVersion: v1
kind: Namespace
metadata:
  name: gpu-boxes
  labels:
    kubectl-gpu.dev/enabled: "true"
    pod-security.kubernetes.io/enforce: baseline
  annotations:
    # Deleting it would delete every disk.
    helm.sh/resource-policy: keep

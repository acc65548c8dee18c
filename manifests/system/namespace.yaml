apiVersion: v1
kind: Namespace
metadata:
  name: kubectl-gpu-system
  labels:
    pod-security.kubernetes.io/enforce: restricted

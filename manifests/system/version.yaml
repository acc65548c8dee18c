# The plugin compares this with its own version.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kubectl-gpu-version
  namespace: kubectl-gpu-system
data:
  version: dev

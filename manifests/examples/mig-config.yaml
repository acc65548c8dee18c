# Create this once, and name it in the GPU Operator's migManager.config.name. The
# controller adds its layouts, and keeps any of yours.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kubectl-gpu-mig
  namespace: gpu-operator
data:
  config.yaml: |
    version: v1
    mig-configs:
      all-disabled:
        - devices: all
          mig-enabled: false

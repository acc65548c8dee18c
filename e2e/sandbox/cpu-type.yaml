# The sandbox has no node without GPUs, so its CPU type is written by hand.
apiVersion: kubectl-gpu.dev/v1alpha1
kind: GPUType
metadata:
  name: cpu-x86
spec:
  class: CPU
  nodeSelector: {kubernetes.io/hostname: b200-0}
  onGPUNodes: true
  cpuArchitecture: amd64
  perNode: 2
  cpu: 100m
  memory: 256Mi

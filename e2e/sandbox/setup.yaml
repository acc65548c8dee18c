# What an admin would add after installing: a policy, and who the users are.
apiVersion: kubectl-gpu.dev/v1alpha1
kind: GPUPolicy
metadata:
  name: default
spec:
  defaultImage: localhost/kubectl-gpu/workspace:dev
  minDuration: 5s
  grace: 2s
  startup: 10s
  teardown: 5s
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-gpu-user
  namespace: gpu-boxes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubectl-gpu-user}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: gpu-users}

{{- range $namespace, $role := dict "gpu-boxes" "ClusterRole/kubectl-gpu-user" "kubectl-gpu-build" "Role/kubectl-gpu-builder" }}
{{- if and $.Values.userGroups (or $.Values.builder (eq $namespace "gpu-boxes")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-gpu-users
  namespace: {{ $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ dir $role }}, name: {{ base $role }}}
subjects:
{{- range $.Values.userGroups }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
{{- end }}
{{- end }}
{{- end }}

# Bind this in an enabled namespace, with a RoleBinding. It must never gain
# pods/eviction, pods/binding, bindings or pods/status, which go round the guards.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-gpu-user
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # Bound in a namespace, this reads that one alone.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [kubectl-gpu.dev]
    resources: [reservationrecords]
    verbs: [get, list, watch]
  # Never delete, which would make its holder an admin of disks.
  - apiGroups: [kubectl-gpu.dev]
    resources: [disks]
    verbs: [get, list, watch, create, update, patch]
---
# What is free and when, and the policy. The controller keeps the subjects of this
# role's two bindings: they are the users and admins of the enabled namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-gpu-availability
rules:
  - apiGroups: [kubectl-gpu.dev]
    resources: [gputypes, gpuplans, gpupolicies]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-gpu-availability
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubectl-gpu-availability}
---
# The lease tells the plugin whether those figures are current.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubectl-gpu-availability
  namespace: kubectl-gpu-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kubectl-gpu-scheduler, kubectl-gpu-controller]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubectl-gpu-version]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-gpu-availability
  namespace: kubectl-gpu-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubectl-gpu-availability}
---
# Bound in an enabled namespace, this manages its boxes and disks, and opens no
# shell. Bound cluster-wide it also sets policy, and can end any pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-gpu-admin
rules:
  - apiGroups: [kubectl-gpu.dev]
    resources: [gputypes, gpupolicies, disks]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [kubectl-gpu.dev]
    resources: [reservationrecords]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete]
  # This is what the guards know an admin by.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [events, nodes, namespaces, persistentvolumeclaims]
    verbs: [get, list, watch]
  # These are for `doctor`.
  - apiGroups: [storage.k8s.io, snapshot.storage.k8s.io]
    resources: [storageclasses, volumesnapshotclasses]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get, list]
---
# Bind this cluster-wide to whatever scrapes the components.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-gpu-metrics
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]

apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubectl-gpu-controller
  namespace: kubectl-gpu-system
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kubectl-gpu-controller
  namespace: kubectl-gpu-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: controller}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubectl-gpu-controller
  namespace: kubectl-gpu-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: controller}
    spec:
      serviceAccountName: kubectl-gpu-controller
      containers:
        - name: main
          image: localhost/kubectl-gpu/controller:dev
          args: [--sidecar-image=localhost/kubectl-gpu/sidecar:dev]
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            periodSeconds: 2
            timeoutSeconds: 5
---
# The policy kubectl-gpu-controller keeps what this can create to enabled namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-gpu-controller
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kubectl-gpu-mig]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [list, create, patch]
  # It grants exec and port-forward without holding them itself.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    verbs: [list, watch, create, update, delete, escalate, bind]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [list, watch, create, update, delete]
  # It lets the users and admins of enabled namespaces read what is free.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [kubectl-gpu-availability]
    verbs: [update]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [kubectl-gpu-availability]
    verbs: [bind]
  # These check who reads /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch, create, update]
  - apiGroups: [kubectl-gpu.dev]
    resources: [gpupolicies, gpuplans]
    verbs: [list, watch]
  - apiGroups: [kubectl-gpu.dev]
    resources: [gputypes]
    verbs: [list, watch, create, patch]
  - apiGroups: [kubectl-gpu.dev]
    resources: [reservationrecords, disks]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [kubectl-gpu.dev]
    resources: [disks/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-gpu-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubectl-gpu-controller"}
subjects:
  - {kind: ServiceAccount, name: kubectl-gpu-controller, namespace: kubectl-gpu-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubectl-gpu-controller
  namespace: kubectl-gpu-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kubectl-gpu-controller]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kubectl-gpu-scheduler]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-gpu-controller
  namespace: kubectl-gpu-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubectl-gpu-controller"}
subjects:
  - {kind: ServiceAccount, name: kubectl-gpu-controller, namespace: kubectl-gpu-system}

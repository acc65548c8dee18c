apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubectl-gpu-scheduler
  namespace: kubectl-gpu-system
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kubectl-gpu-scheduler
  namespace: kubectl-gpu-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: scheduler}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubectl-gpu-scheduler
  namespace: kubectl-gpu-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: scheduler}
    spec:
      serviceAccountName: kubectl-gpu-scheduler
      containers:
        - name: main
          image: localhost/kubectl-gpu/scheduler:dev
          args: [--config=/etc/kubectl-gpu/config.yaml]
          ports:
            - {name: metrics, containerPort: 10259}
          livenessProbe:
            httpGet: {path: /livez, port: 10259, scheme: HTTPS}
            timeoutSeconds: 5
          # Not /readyz, which a standby never passes.
          readinessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/kubectl-gpu, readOnly: true}
      volumes:
        - name: config
          configMap: {name: kubectl-gpu-scheduler-config}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-gpu-scheduler
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [kubectl-gpu.dev]
    resources: [gputypes, gpupolicies, disks]
    verbs: [list, watch]
  - apiGroups: [kubectl-gpu.dev]
    resources: [gputypes/status]
    verbs: [update]
  - apiGroups: [kubectl-gpu.dev]
    resources: [gpuplans]
    verbs: [list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-gpu-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubectl-gpu-scheduler"}
subjects:
  - {kind: ServiceAccount, name: kubectl-gpu-scheduler, namespace: kubectl-gpu-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-gpu-scheduler-core
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - {kind: ServiceAccount, name: kubectl-gpu-scheduler, namespace: kubectl-gpu-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-gpu-scheduler-volumes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
  - {kind: ServiceAccount, name: kubectl-gpu-scheduler, namespace: kubectl-gpu-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-gpu-scheduler-authentication
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "extension-apiserver-authentication-reader"}
subjects:
  - {kind: ServiceAccount, name: kubectl-gpu-scheduler, namespace: kubectl-gpu-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubectl-gpu-scheduler
  namespace: kubectl-gpu-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kubectl-gpu-scheduler]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-gpu-scheduler
  namespace: kubectl-gpu-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubectl-gpu-scheduler"}
subjects:
  - {kind: ServiceAccount, name: kubectl-gpu-scheduler, namespace: kubectl-gpu-system}

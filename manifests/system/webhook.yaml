apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubectl-gpu-webhook
  namespace: kubectl-gpu-system
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kubectl-gpu-webhook
  namespace: kubectl-gpu-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: webhook}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubectl-gpu-webhook
  namespace: kubectl-gpu-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: webhook}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: webhook}
    spec:
      serviceAccountName: kubectl-gpu-webhook
      containers:
        - name: main
          image: localhost/kubectl-gpu/webhook:dev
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
          # Answers go on until the API server has stopped sending here.
          lifecycle:
            preStop:
              sleep: {seconds: 2}
          volumeMounts:
            - {name: certs, mountPath: /certs}
      volumes:
        - name: certs
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: kubectl-gpu-webhook
  namespace: kubectl-gpu-system
spec:
  selector: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: webhook}
  ports:
    - {name: https, port: 443, targetPort: 9443}
---
# The webhook fills this in, and rotates it.
apiVersion: v1
kind: Secret
metadata:
  name: kubectl-gpu-webhook
  namespace: kubectl-gpu-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-gpu-webhook
rules:
  - apiGroups: [""]
    resources: [namespaces, pods, persistentvolumeclaims, serviceaccounts, limitranges]
    verbs: [get, list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [kubectl-gpu.dev]
    resources: [gputypes, gpupolicies, disks]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [0-kubectl-gpu, kubectl-gpu]
    verbs: [update]
  # These check who reads /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-gpu-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "kubectl-gpu-webhook"}
subjects:
  - {kind: ServiceAccount, name: kubectl-gpu-webhook, namespace: kubectl-gpu-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubectl-gpu-webhook
  namespace: kubectl-gpu-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kubectl-gpu-webhook]
    verbs: [update]
  # Which login has each user name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create]
  # Whose turn it is to change a disk.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-gpu-webhook
  namespace: kubectl-gpu-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubectl-gpu-webhook"}
subjects:
  - {kind: ServiceAccount, name: kubectl-gpu-webhook, namespace: kubectl-gpu-system}

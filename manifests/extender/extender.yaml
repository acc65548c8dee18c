# It reads only GPUPlans.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-gpu-extender
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubectl-gpu-availability}
subjects:
  - {kind: ServiceAccount, name: default, namespace: kubectl-gpu-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubectl-gpu-extender
  namespace: kubectl-gpu-system
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: extender}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: extender}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          image: localhost/kubectl-gpu/scheduler:dev
          args: [extender]
          resources:
            requests: {cpu: 10m, memory: 48Mi}
          readinessProbe:
            httpGet: {path: /healthz, port: 8888}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: kubectl-gpu-extender
  namespace: kubectl-gpu-system
spec:
  selector: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: extender}
  ports:
    - {name: http, port: 8888}

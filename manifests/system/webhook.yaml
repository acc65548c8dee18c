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
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: kubectl-gpu
webhooks:
  - name: pods.kubectl-gpu.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
    clientConfig:
      service: {name: kubectl-gpu-webhook, namespace: kubectl-gpu-system, path: /pods}
    namespaceSelector:
      matchLabels: {kubectl-gpu.dev/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kubectl-gpu-system]}
    # Only CREATE: guards on update and delete must work with the webhook down.
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: not-the-controller
        expression: request.userInfo.username != 'system:serviceaccount:kubectl-gpu-system:kubectl-gpu-controller'
  - name: secrets.kubectl-gpu.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service: {name: kubectl-gpu-webhook, namespace: kubectl-gpu-system, path: /secrets}
    namespaceSelector:
      matchLabels: {kubectl-gpu.dev/enabled: "true"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}
    matchConditions:
      - name: not-the-controller
        expression: request.userInfo.username != 'system:serviceaccount:kubectl-gpu-system:kubectl-gpu-controller'
      - name: private-name-or-token
        expression: >-
          [object.metadata.?name.orValue(''), object.metadata.?generateName.orValue('')].exists(n, n.startsWith('kubectl-gpu-')) ||
          object.?type.orValue('') == 'kubernetes.io/service-account-token' &&
          !authorizer.group('').resource('serviceaccounts').subresource('token').namespace(request.namespace).check('create').allowed()
  - name: disks.kubectl-gpu.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service: {name: kubectl-gpu-webhook, namespace: kubectl-gpu-system, path: /disks}
    rules:
      - {apiGroups: [kubectl-gpu.dev], apiVersions: [v1alpha1], resources: [disks], operations: [CREATE, UPDATE]}
    matchConditions:
      # Admins and the controller can delete a Disk, and users cannot.
      - name: a-user
        expression: "!authorizer.group('kubectl-gpu.dev').resource('disks').namespace(request.namespace).check('delete').allowed()"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubectl-gpu-webhook
rules:
  - apiGroups: [""]
    resources: [namespaces, pods, persistentvolumeclaims]
    verbs: [get, list, watch]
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
    resources: [mutatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [kubectl-gpu]
    verbs: [update]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-gpu-webhook
  namespace: kubectl-gpu-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "kubectl-gpu-webhook"}
subjects:
  - {kind: ServiceAccount, name: kubectl-gpu-webhook, namespace: kubectl-gpu-system}

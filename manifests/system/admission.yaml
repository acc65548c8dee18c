# Webhooks are called in order of name. This one builds each box from its request, so
# it must come first, and be called once: it cannot tell its own work from a user's.
# What later webhooks add is the admin's choice, and passes.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: 0-kubectl-gpu
webhooks:
  # Only CREATE: guards on update and delete must work with the webhook down.
  - name: pods.kubectl-gpu.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service: {name: kubectl-gpu-webhook, namespace: kubectl-gpu-system, path: /pods}
    namespaceSelector:
      matchLabels: {kubectl-gpu.dev/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kubectl-gpu-system]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    reinvocationPolicy: Never
    matchConditions:
      - name: not-the-controller
        expression: request.userInfo.username != 'system:serviceaccount:kubectl-gpu-system:kubectl-gpu-controller'
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: kubectl-gpu
webhooks:
  - name: secrets.kubectl-gpu.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service: {name: kubectl-gpu-webhook, namespace: kubectl-gpu-system, path: /secrets}
    namespaceSelector:
      matchLabels: {kubectl-gpu.dev/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kubectl-gpu-system]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}
    matchConditions:
      - name: not-the-controller
        expression: request.userInfo.username != 'system:serviceaccount:kubectl-gpu-system:kubectl-gpu-controller'
      # Users can only create Secrets. Those who manage them can also read or delete them.
      - name: a-user-or-one-of-our-names
        expression: >-
          [object.metadata.?name.orValue(''), object.metadata.?generateName.orValue('')].exists(n, n.startsWith('kubectl-gpu-')) ||
          !['get', 'delete'].exists(verb, authorizer.group('').resource('secrets').namespace(request.namespace).check(verb).allowed())
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: kubectl-gpu
webhooks:
  # It waits for the user's other changes, so it has longer.
  - name: disks.kubectl-gpu.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 15
    clientConfig:
      service: {name: kubectl-gpu-webhook, namespace: kubectl-gpu-system, path: /disks}
    rules:
      - {apiGroups: [kubectl-gpu.dev], apiVersions: [v1alpha1], resources: [disks], operations: [CREATE, UPDATE]}
    matchConditions:
      # Admins and the controller can delete a Disk, and users cannot.
      - name: a-user
        expression: "!authorizer.group('kubectl-gpu.dev').resource('disks').namespace(request.namespace).check('delete').allowed()"
  # Where Pod Security itself holds pods to baseline, this has nothing to add.
  - name: baseline.kubectl-gpu.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service: {name: kubectl-gpu-webhook, namespace: kubectl-gpu-system, path: /baseline}
    namespaceSelector:
      matchLabels: {kubectl-gpu.dev/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kubectl-gpu-system]}
        - {key: pod-security.kubernetes.io/enforce, operator: NotIn, values: [baseline, restricted]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE]}
  - name: logins.kubectl-gpu.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service: {name: kubectl-gpu-webhook, namespace: kubectl-gpu-system, path: /logins}
    namespaceSelector:
      matchLabels: {kubectl-gpu.dev/enabled: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kubectl-gpu-system]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    matchConditions:
      - name: adds-a-login
        expression: >-
          object.metadata.?annotations.orValue({}).exists(k,
            k.startsWith('login.kubectl-gpu.dev/') && !(k in oldObject.metadata.?annotations.orValue({})))
  # An admin must be able to set the policy before the webhook is up. The schema still
  # checks each field then, and `doctor` names the rest.
  - name: policies.kubectl-gpu.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    clientConfig:
      service: {name: kubectl-gpu-webhook, namespace: kubectl-gpu-system, path: /policies}
    rules:
      - {apiGroups: [kubectl-gpu.dev], apiVersions: [v1alpha1], resources: [gpupolicies], operations: [CREATE, UPDATE]}

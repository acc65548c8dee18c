# Who may change or delete a pod in an enabled namespace. The API server enforces
# this by itself, so it holds with every component down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kubectl-gpu-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubectl-gpu.dev/enabled: "true"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE, DELETE]}
  matchConditions:
    - name: not-a-component
      expression: >-
        !(request.userInfo.username in [
          'system:serviceaccount:kubectl-gpu-system:kubectl-gpu-controller',
          'system:serviceaccount:kubectl-gpu-system:kubectl-gpu-scheduler'])
  variables:
    - {name: login, expression: request.userInfo.username}
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    # The policy's rule for shortening login names, which the webhook put on the pod.
    - name: unprefixed
      expression: >-
        variables.login.substring(size(variables.login.find('^(?:' + variables.before[?'kubectl-gpu.dev/name-prefix'].orValue('') + ')')))
    - name: trimmed
      expression: >-
        variables.unprefixed.substring(0, size(variables.unprefixed) -
          size(variables.unprefixed.find('(?:' + variables.before[?'kubectl-gpu.dev/name-suffix'].orValue('') + ')$')))
    - {name: user, expression: "variables.unprefixed == variables.login || variables.trimmed == '' ? variables.login : variables.trimmed"}
    - {name: after, expression: "object == null ? variables.before : object.metadata.?annotations.orValue({})"}
    - {name: labelsBefore, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: labelsAfter, expression: "object == null ? variables.labelsBefore : object.metadata.?labels.orValue({})"}
    - name: annotations
      expression: >-
        variables.before.filter(k, !(k in variables.after) || variables.after[k] != variables.before[k]) +
        variables.after.filter(k, !(k in variables.before))
    - name: labels
      expression: >-
        variables.labelsBefore.filter(k, !(k in variables.labelsAfter) || variables.labelsAfter[k] != variables.labelsBefore[k]) +
        variables.labelsAfter.filter(k, !(k in variables.labelsBefore))
    - {name: owner, expression: "variables.before[?'kubectl-gpu.dev/owner'].orValue('')"}
    # Whoever can evict a pod can already end it, so that is what makes an admin.
    # Kubernetes' own clean-up and preemption count too.
    - name: isAdmin
      expression: >-
        variables.login in ['system:kube-controller-manager', 'system:kube-scheduler'] ||
        request.userInfo.groups.exists(g, g in ['system:nodes', 'system:serviceaccounts:kube-system']) ||
        authorizer.group('').resource('pods').subresource('eviction').namespace(request.namespace).check('create').allowed()
    - name: onlyMetadata
      expression: >-
        object == null || object.spec == oldObject.spec &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
    - name: isGuestAddingKey
      expression: >-
        object != null && size(variables.labels) == 0 && variables.onlyMetadata &&
        variables.user in variables.before[?'kubectl-gpu.dev/guests'].orValue('').split('\n') &&
        variables.annotations.all(k, !(k in variables.before) && (
          k.startsWith('guest-key.kubectl-gpu.dev/') && variables.after[k].startsWith(variables.user + '\n') ||
          k.startsWith('login.kubectl-gpu.dev/') && variables.after[k] == variables.login))
  validations:
    - expression: variables.user == variables.owner || variables.isGuestAddingKey || variables.isAdmin
      messageExpression: >-
        'only its owner' + (variables.owner == '' ? '' : ', ' + variables.owner + ',') + ' or an admin can change or end ' +
        variables.labelsBefore[?'kubectl-gpu.dev/reservation'].orValue(oldObject.metadata.name)
      reason: Forbidden
    - expression: >-
        variables.annotations.all(k, !k.startsWith('kubectl-gpu.dev/') || k in [
          'kubectl-gpu.dev/ssh-keys', 'kubectl-gpu.dev/guests', 'kubectl-gpu.dev/extend', 'kubectl-gpu.dev/end-reason']) &&
        variables.labels.all(k, !k.startsWith('kubectl-gpu.dev/'))
      message: a reservation's request, owner and times cannot be edited; use kubectl gpu extend, share or cancel
      reason: Forbidden
    - expression: >-
        !('kubectl-gpu.dev/end-reason' in variables.annotations) ||
        !('kubectl-gpu.dev/end-reason' in variables.before) && !has(oldObject.metadata.deletionTimestamp) &&
        !(oldObject.status.?phase.orValue('') in ['Succeeded', 'Failed'])
      message: this reservation has already ended, and its outcome cannot be changed
      reason: Forbidden
    - expression: variables.onlyMetadata || !('kubectl-gpu.dev/reservation' in variables.labelsBefore) || variables.isAdmin
      message: a box's spec cannot be changed; reserve another with kubectl gpu reserve --like
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kubectl-gpu-pods
spec:
  policyName: kubectl-gpu-pods
  validationActions: [Deny]
---
# RBAC cannot say "in namespaces with this label", so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kubectl-gpu-controller
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubectl-gpu.dev/enabled, operator: NotIn, values: ["true"]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, secrets, services, persistentvolumeclaims], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [snapshot.storage.k8s.io], apiVersions: [v1], resources: [volumesnapshots], operations: [CREATE, DELETE]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [roles, rolebindings], operations: [CREATE, UPDATE]}
      - {apiGroups: [networking.k8s.io], apiVersions: [v1], resources: [networkpolicies], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == 'system:serviceaccount:kubectl-gpu-system:kubectl-gpu-controller'
  validations:
    # Boxes that were left behind when their namespace was disabled must still end.
    - expression: request.resource.resource == 'pods' && oldObject != null && 'kubectl-gpu.dev/terms' in oldObject.metadata.?annotations.orValue({})
      message: the controller works only in enabled namespaces
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kubectl-gpu-controller
spec:
  policyName: kubectl-gpu-controller
  validationActions: [Deny]

# Who may change or delete a pod in an enabled namespace, and how. Each role has a
# short list, and all else is refused. The API server enforces this by itself, so it
# holds with every component down. api/reservation/input.go has the same limits.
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
    # Kubernetes' own clean-up and preemption are never blocked.
    - name: not-kubernetes
      expression: >-
        !(request.userInfo.username in ['system:kube-controller-manager', 'system:kube-scheduler']) &&
        !request.userInfo.groups.exists(g, g in ['system:nodes', 'system:serviceaccounts:kube-system'])
  variables:
    # What changes.
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object == null ? variables.before : object.metadata.?annotations.orValue({})"}
    - {name: labelsBefore, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: labelsAfter, expression: "object == null ? variables.labelsBefore : object.metadata.?labels.orValue({})"}
    - name: written
      expression: variables.after.filter(k, !(k in variables.before) || variables.after[k] != variables.before[k])
    - name: annotations
      expression: variables.written + variables.before.filter(k, !(k in variables.after))
    - name: labels
      expression: >-
        variables.labelsBefore.filter(k, !(k in variables.labelsAfter) || variables.labelsAfter[k] != variables.labelsBefore[k]) +
        variables.labelsAfter.filter(k, !(k in variables.labelsBefore))
    - {name: isBox, expression: "'kubectl-gpu.dev/reservation' in variables.labelsBefore"}
    - {name: guests, expression: "variables.after[?'kubectl-gpu.dev/guests'].orValue('').split('\\n')"}
    - {name: guestKeys, expression: "variables.after.filter(k, k.startsWith('guest-key.kubectl-gpu.dev/'))"}

    # Who asks. The webhook put the policy's rule for shortening logins on the pod.
    - {name: login, expression: request.userInfo.username}
    - {name: prefix, expression: "variables.before[?'kubectl-gpu.dev/name-prefix'].orValue('')"}
    - name: unprefixed
      expression: variables.login.substring(size(variables.login.find('^(?:' + variables.prefix + ')')))
    - name: trimmed
      expression: >-
        variables.unprefixed.substring(0, size(variables.unprefixed) -
          size(variables.unprefixed.find('(?:' + variables.before[?'kubectl-gpu.dev/name-suffix'].orValue('') + ')$')))
    - {name: user, expression: "variables.unprefixed == variables.login || variables.trimmed == '' ? variables.login : variables.trimmed"}
    # A short name counts only for a login that is on the pod. The webhook checks each one that is added.
    - name: isKnown
      expression: >-
        variables.prefix == '' ||
        variables.after.exists(k, k.startsWith('login.kubectl-gpu.dev/') && variables.after[k] == variables.login)
    - {name: owner, expression: "variables.before[?'kubectl-gpu.dev/owner'].orValue('')"}
    - {name: isOwner, expression: variables.user == variables.owner && variables.isKnown}
    - name: isGuest
      expression: variables.user in variables.before[?'kubectl-gpu.dev/guests'].orValue('').split('\n') && variables.isKnown
    # Whoever can evict a pod can already end it, so that is what makes an admin.
    - name: isAdmin
      expression: >-
        authorizer.group('').resource('pods').subresource('eviction').namespace(request.namespace).check('create').allowed()

    # The annotations that change, less those on each role's list.
    - name: notALogin
      expression: >-
        variables.annotations.filter(k, !(
          variables.prefix != '' && k.startsWith('login.kubectl-gpu.dev/') && !(k in variables.before) && variables.after[k] == variables.login))
    - name: notAGuests
      expression: >-
        variables.notALogin.filter(k, !(
          k.startsWith('guest-key.kubectl-gpu.dev/') && !(k in variables.before) && variables.after[k].startsWith(variables.user + '\n')))
    - name: notAnOwners
      expression: >-
        variables.notALogin.filter(k, !(
          k in ['kubectl-gpu.dev/ssh-keys', 'kubectl-gpu.dev/guests', 'kubectl-gpu.dev/extend', 'kubectl-gpu.dev/end-reason'] ||
          k.startsWith('guest-key.kubectl-gpu.dev/') || !k.contains('/') || k == 'kubectl.kubernetes.io/last-applied-configuration'))
    # An admin can put people out of a box, and never let anyone in.
    - name: notAnAdmins
      expression: >-
        variables.annotations.filter(k, !(
          !k.contains('kubectl-gpu.dev/') || k in ['kubectl-gpu.dev/extend', 'kubectl-gpu.dev/end-reason'] ||
          k.startsWith('guest-key.kubectl-gpu.dev/') && !(k in variables.after) ||
          k in ['kubectl-gpu.dev/ssh-keys', 'kubectl-gpu.dev/guests'] &&
          sets.contains(variables.before[?k].orValue('').split('\n') + [''], variables.after[?k].orValue('').split('\n'))))
    - name: labelsNotAnOwners
      expression: >-
        variables.labels.filter(k, !(
          k.startsWith('user.kubectl-gpu.dev/') &&
          variables.labelsBefore[?k].orValue('guest') == 'guest' && variables.labelsAfter[?k].orValue('guest') == 'guest'))
    - name: labelsNotAnAdmins
      expression: >-
        variables.labels.filter(k, k.contains('kubectl-gpu.dev/') && (k in variables.labelsAfter || k in variables.labelsNotAnOwners))
    - name: asGuest
      expression: object != null && variables.isGuest && size(variables.notAGuests) == 0 && size(variables.labels) == 0
    - {name: refusedAnOwner, expression: variables.notAnOwners + variables.labelsNotAnOwners}
    - {name: refusedAnAdmin, expression: variables.notAnAdmins + variables.labelsNotAnAdmins}

    # A delete. The API server has put the grace that it will use in the options.
    - name: runs
      expression: has(oldObject.spec.nodeName) && !(oldObject.status.?phase.orValue('') in ['Succeeded', 'Failed'])
    - {name: ownGrace, expression: "oldObject.spec.?terminationGracePeriodSeconds.orValue(0)"}
    - {name: grace, expression: "request.options.?gracePeriodSeconds.orValue(variables.ownGrace)"}
  validations:
    - expression: variables.isOwner || variables.asGuest || variables.isAdmin
      messageExpression: >-
        'only its owner' + (variables.owner == '' ? '' : ', ' + variables.owner + ',') + ' or an admin can change or end ' +
        variables.labelsBefore[?'kubectl-gpu.dev/reservation'].orValue(oldObject.metadata.name)
      reason: Forbidden
    - expression: >-
        !variables.isOwner || size(variables.refusedAnOwner) == 0 || variables.isAdmin && size(variables.refusedAnAdmin) == 0
      messageExpression: variables.refusedAnOwner[0] + ' cannot be edited on a box; use kubectl gpu extend, share or cancel'
      reason: Forbidden
    - expression: variables.isOwner || variables.asGuest || size(variables.refusedAnAdmin) == 0
      messageExpression: >-
        variables.refusedAnAdmin[0].matches('^(user\\.|guest-key\\.|kubectl-gpu.dev/(guests|ssh-keys)$)') ?
        'only its owner can add guests or keys to a box' :
        variables.refusedAnAdmin[0] + ' cannot be edited on a box; use kubectl gpu extend or cancel'
      reason: Forbidden
    # Another image would run with the owner's disk, so it takes someone who can open any shell here.
    - expression: >-
        object == null || object.spec == oldObject.spec || !variables.isBox && variables.isAdmin ||
        authorizer.group('').resource('pods').subresource('exec').namespace(request.namespace).check('create').allowed()
      message: a box's spec cannot be changed; reserve another with kubectl gpu reserve --like
      reason: Forbidden
    - expression: >-
        object == null ||
        object.metadata.?finalizers == oldObject.metadata.?finalizers && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences ||
        variables.isAdmin
      message: a box's metadata.finalizers and metadata.ownerReferences cannot be changed
      reason: Forbidden
    - expression: >-
        !('kubectl-gpu.dev/end-reason' in variables.annotations) ||
        !('kubectl-gpu.dev/end-reason' in variables.before) && !has(oldObject.metadata.deletionTimestamp) &&
        !(oldObject.status.?phase.orValue('') in ['Succeeded', 'Failed'])
      message: this reservation has already ended, and its outcome cannot be changed
      reason: Forbidden

    # Limits. Each binds only a change to what it limits, so a full box can always be ended.
    - expression: >-
        !('kubectl-gpu.dev/guests' in variables.written) ||
        size(variables.guests) <= 100 && variables.guests.all(g, size(g) <= 1024 && !g.matches('[\\p{Cc}\\p{Cf}]'))
      message: a box can have at most 100 guests, one user name to a line
      reason: Forbidden
    - expression: >-
        size(variables.labels) == 0 || size(variables.labelsAfter) <= size(variables.labelsBefore) ||
        size(variables.labelsAfter.filter(k, k.startsWith('user.kubectl-gpu.dev/'))) <= 101
      message: a box can have at most 100 guests
      reason: Forbidden
    - expression: >-
        !('kubectl-gpu.dev/ssh-keys' in variables.written) || size(variables.after['kubectl-gpu.dev/ssh-keys'].trim().split('\n')) <= 100
      message: a box can have at most 100 SSH keys
      reason: Forbidden
    - expression: >-
        !variables.written.exists(k, k.startsWith('guest-key.kubectl-gpu.dev/')) ||
        size(variables.guestKeys) <= 300 && (variables.isOwner ||
          size(variables.guestKeys.filter(k, variables.after[k].startsWith(variables.user + '\n'))) <= 10)
      message: a guest can add 10 SSH keys to a box, and all of its guests can have 300
      reason: Forbidden
    - expression: >-
        !variables.written.exists(k, k.startsWith('login.kubectl-gpu.dev/')) ||
        size(variables.after.filter(k, k.startsWith('login.kubectl-gpu.dev/'))) <= 300 &&
        size(variables.after.filter(k, k.startsWith('login.kubectl-gpu.dev/') && variables.after[k] == variables.login)) == 1
      message: a box can know 300 logins, each once
      reason: Forbidden
    - expression: >-
        variables.written.all(k, !(k in ['kubectl-gpu.dev/end-reason', 'kubectl-gpu.dev/extend'] || k.startsWith('guest-key.kubectl-gpu.dev/')) ||
          size(bytes(variables.after[k])) <= 4096)
      message: a reason, an extension or a guest's key can be at most 4Ki
      reason: Forbidden
    - expression: >-
        !variables.isBox ||
        variables.written.all(k, k in ['kubectl-gpu.dev/end-reason', 'kubectl-gpu.dev/extend'] ||
          k in variables.before && size(bytes(variables.after[k])) <= size(bytes(variables.before[k]))) ||
        variables.after.filter(k, !k.startsWith('kubectl-gpu.dev/') || k in ['kubectl-gpu.dev/guests', 'kubectl-gpu.dev/ssh-keys']).
          map(k, size(k) + size(bytes(variables.after[k]))).sum() <= 131072
      message: a box's annotations, with its keys and guests, can be at most 128Ki
      reason: Forbidden

    # Options of a delete. A kubelet never cuts short a grace that it has begun.
    - expression: object != null || !variables.isBox || !variables.runs || variables.grace <= variables.ownGrace
      messageExpression: "'this box has a grace of ' + string(variables.ownGrace) + ' seconds, and a delete cannot give it more'"
      reason: Forbidden
    - expression: >-
        object != null || !variables.runs || variables.grace <= 1 || !('kubectl-gpu.dev/end-reason' in variables.before) || variables.isAdmin
      message: this box is already ending, and a delete would begin its grace again; to stop it at once, add --now
      reason: Forbidden
    - expression: object != null || !variables.runs || variables.grace > 0 || variables.isAdmin
      message: only an admin can force a delete, which would give away GPUs that are still in use; to stop it at once, use --now
      reason: Forbidden
    - expression: >-
        object != null || !variables.isBox ||
        request.options.?propagationPolicy.orValue('') != 'Orphan' && !request.options.?orphanDependents.orValue(false)
      message: a box's Secrets and access end with it; leave out --cascade=orphan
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
# A pod that is no reservation has no end and no share, so a user cannot make one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kubectl-gpu-only-reservations
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubectl-gpu.dev/enabled: "true"}
    objectSelector:
      matchExpressions:
        - {key: kubectl-gpu.dev/reservation, operator: DoesNotExist}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: not-the-controller
      expression: request.userInfo.username != 'system:serviceaccount:kubectl-gpu-system:kubectl-gpu-controller'
    - name: not-kubernetes
      expression: >-
        !(request.userInfo.username in ['system:kube-controller-manager', 'system:kube-scheduler']) &&
        !request.userInfo.groups.exists(g, g in ['system:nodes', 'system:serviceaccounts:kube-system'])
  validations:
    - expression: >-
        authorizer.group('').resource('pods').subresource('eviction').namespace(request.namespace).check('create').allowed()
      message: users create only reservations here; use kubectl gpu reserve, or give the pod the label kubectl-gpu.dev/reservation
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kubectl-gpu-only-reservations
spec:
  policyName: kubectl-gpu-only-reservations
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
      - {apiGroups: [snapshot.storage.k8s.io], apiVersions: [v1], resources: [volumesnapshots], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [roles, rolebindings], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [networking.k8s.io], apiVersions: [v1], resources: [networkpolicies], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == 'system:serviceaccount:kubectl-gpu-system:kubectl-gpu-controller'
  validations:
    # Boxes that were left behind when their namespace was disabled must still end, and so must access to them.
    - expression: >-
        request.resource.resource == 'pods' && oldObject != null && 'kubectl-gpu.dev/terms' in oldObject.metadata.?annotations.orValue({}) ||
        request.operation == 'DELETE' && 'kubectl-gpu.dev/lead' in oldObject.metadata.?labels.orValue({}) ||
        request.resource.resource == 'rolebindings' && request.operation == 'UPDATE' &&
        request.namespace == 'kubectl-gpu-system' && request.name == 'kubectl-gpu-availability'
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

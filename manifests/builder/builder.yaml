apiVersion: v1
kind: Namespace
metadata:
  name: kubectl-gpu-build
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Bind this to those who may build. It reaches the builder's one port, and no socket or credential.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubectl-gpu-builder
rules:
  - apiGroups: [""]
    resources: [pods/portforward]
    resourceNames: [builder-0]
    verbs: [get, create]
---
# It reads the policy, for the repository.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-gpu-builder
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubectl-gpu-availability}
subjects:
  - {kind: ServiceAccount, name: default, namespace: kubectl-gpu-build}
---
# Users' RUN steps have this pod's network, so it has the rule that boxes have.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: closed
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.169.254/32, 169.254.169.252/32, 168.63.129.16/32, 100.100.100.200/32]}
        - ipBlock: {cidr: "::/0", except: ["fd00:ec2::254/128", "fd20:ce::254/128"]}
        - namespaceSelector: {}
    - ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: builder
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: builder}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubectl-gpu, app.kubernetes.io/component: builder}
    spec:
      terminationGracePeriodSeconds: 5
      initContainers:
        - name: buildctl
          image: docker.io/moby/buildkit:v0.35.1
          command: [cp, /usr/bin/buildctl, /run/buildkit/]
          volumeMounts:
            - {name: run, mountPath: /run/buildkit}
      containers:
        - name: main
          image: localhost/kubectl-gpu/controller:dev
          args: [builder, /run/buildkit/buildctl]
          env:
            - {name: DOCKER_CONFIG, value: /registry}
            - {name: HOME, value: /tmp}
            - {name: BUILDKIT_NO_CLIENT_TOKEN, value: "true"}
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: run, mountPath: /run/buildkit}
            - {name: contexts, mountPath: /tmp}
            - {name: registry, mountPath: /registry, readOnly: true}
        # Privilege is what lets it put each RUN step in a container of its own.
        - name: buildkitd
          image: docker.io/moby/buildkit:v0.35.1
          command: [buildkitd, --group=65532, --containerd-worker=false]
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          readinessProbe:
            exec: {command: [buildctl, debug, workers]}
          volumeMounts:
            - {name: run, mountPath: /run/buildkit}
            - {name: cache, mountPath: /var/lib/buildkit}
      volumes:
        - {name: run, emptyDir: {}}
        - {name: contexts, emptyDir: {}}
        - {name: cache, emptyDir: {}}
        - name: registry
          secret:
            secretName: registry
            optional: true
            items: [{key: .dockerconfigjson, path: config.json}]

# What every component's Deployment has in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: every
spec:
  replicas: 2
  template:
    spec:
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: kubectl-gpu}
          matchLabelKeys: [app.kubernetes.io/component]
      containers:
        - name: main
          imagePullPolicy: IfNotPresent
          # Use grows with the cluster, so there is no limit.
          resources:
            requests: {cpu: 25m, memory: 96Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}

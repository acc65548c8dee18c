# A PodMonitor can take a token only from a Secret. This one can do nothing but read /metrics.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubectl-gpu-metrics
---
apiVersion: v1
kind: Secret
metadata:
  name: kubectl-gpu-metrics
  annotations: {kubernetes.io/service-account.name: kubectl-gpu-metrics}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubectl-gpu-metrics
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubectl-gpu-metrics}
subjects:
  - {kind: ServiceAccount, name: kubectl-gpu-metrics, namespace: kubectl-gpu-system}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kubectl-gpu
spec:
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [controller, webhook]}
  podMetricsEndpoints:
    - port: metrics
      scheme: https
      # Each pod makes a certificate of its own at every start.
      tlsConfig: {insecureSkipVerify: true}
      authorization:
        credentials: {name: kubectl-gpu-metrics, key: token}
---
# docs/monitoring.md says what to do about each.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kubectl-gpu
spec:
  groups:
    - name: kubectl-gpu
      rules:
        - alert: KubectlGPUPromiseDelayed
          expr: kubectl_gpu_promises_delayed > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "Waiting {{ $labels.type }} reservations will start after their promise."
            runbook_url: https://github.com/kubectl-gpu/kubectl-gpu/blob/main/docs/monitoring.md#kubectlgpupromisedelayed
        - alert: KubectlGPUPromiseMissed
          expr: increase(kubectl_gpu_promises_missed_total[1h]) > 0
          labels: {severity: warning}
          annotations:
            summary: "A {{ $labels.type }} reservation started after its promise."
            runbook_url: https://github.com/kubectl-gpu/kubectl-gpu/blob/main/docs/monitoring.md#kubectlgpupromisemissed
        - alert: KubectlGPUCapacityUnavailable
          expr: kubectl_gpu_units{state="unavailable"} > 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} {{ $labels.type }} cannot be reserved."
            runbook_url: https://github.com/kubectl-gpu/kubectl-gpu/blob/main/docs/monitoring.md#kubectlgpucapacityunavailable
        - alert: KubectlGPUSlowStarts
          expr: histogram_quantile(0.9, sum by (le, type) (rate(kubectl_gpu_start_seconds_bucket[1h]))) > 300
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.type }} boxes take over five minutes to start."
            runbook_url: https://github.com/kubectl-gpu/kubectl-gpu/blob/main/docs/monitoring.md#kubectlgpuslowstarts
        - alert: KubectlGPUExpiryLag
          expr: histogram_quantile(0.9, sum by (le, type) (rate(kubectl_gpu_expiry_lag_seconds_bucket[1h]))) > 30
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Expired {{ $labels.type }} boxes are slow to give their GPUs back."
            runbook_url: https://github.com/kubectl-gpu/kubectl-gpu/blob/main/docs/monitoring.md#kubectlgpuexpirylag
        - alert: KubectlGPUSlowAdmission
          expr: histogram_quantile(0.99, sum by (le) (rate(controller_runtime_webhook_latency_seconds_bucket{namespace="kubectl-gpu-system"}[10m]))) > 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The webhook takes over a second to answer."
            runbook_url: https://github.com/kubectl-gpu/kubectl-gpu/blob/main/docs/monitoring.md#kubectlgpuslowadmission
        - alert: KubectlGPUControllerDown
          expr: absent(kubectl_gpu_queued)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No controller is leading."
            runbook_url: https://github.com/kubectl-gpu/kubectl-gpu/blob/main/docs/monitoring.md#kubectlgpucontrollerdown
        - alert: KubectlGPUWebhookDown
          expr: absent(up{namespace="kubectl-gpu-system", pod=~"kubectl-gpu-webhook-.*"} == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No webhook is up, so nobody can reserve."
            runbook_url: https://github.com/kubectl-gpu/kubectl-gpu/blob/main/docs/monitoring.md#kubectlgpuwebhookdown
        - alert: KubectlGPUSchedulerDown
          expr: max(kubectl_gpu_scheduler_up) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No scheduler is leading, so nothing can start."
            runbook_url: https://github.com/kubectl-gpu/kubectl-gpu/blob/main/docs/monitoring.md#kubectlgpuschedulerdown

# Optional: for a cluster with the Prometheus Operator, and Grafana's dashboard sidecar.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubectl-gpu-system
resources:
  - prometheus.yaml
configMapGenerator:
  - name: kubectl-gpu-dashboard
    files: [dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}

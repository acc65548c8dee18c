apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - scheduler.yaml
  - webhook.yaml
  - admission.yaml
  - controller.yaml
  - roles.yaml
  - guards.yaml
  - version.yaml
configMapGenerator:
  - name: kubectl-gpu-scheduler-config
    namespace: kubectl-gpu-system
    files:
      - config.yaml=scheduler-config.yaml
patches:
  - path: hardening.yaml
    target:
      kind: Deployment

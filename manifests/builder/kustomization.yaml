# Optional: the builder behind --dockerfile. It runs a privileged BuildKit daemon.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubectl-gpu-build
resources:
  - builder.yaml

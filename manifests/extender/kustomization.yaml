# Optional: the extender, for a cluster whose own scheduler can be configured.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - extender.yaml

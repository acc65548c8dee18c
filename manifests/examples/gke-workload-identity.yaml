# Lets boxes reach GKE's metadata server, which Workload Identity needs. Apply it only
# where every node pool has --workload-metadata=GKE_METADATA: elsewhere that address
# hands out the node's own credentials.
#
# An egress policy of your own for all boxes takes the place of kubectl gpu's
# allowance, so this one allows everything.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: workload-identity
  namespace: gpu-boxes
spec:
  podSelector:
    matchExpressions:
      - {key: kubectl-gpu.dev/reservation, operator: Exists}
  policyTypes: [Egress]
  egress:
    - {}

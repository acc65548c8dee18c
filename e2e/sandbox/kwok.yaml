# What kwok does in place of a kubelet and of the runner.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-runs
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
      - {key: .status.phase, operator: In, values: [Pending]}
      # A test sets this to play the kubelet itself.
      - {key: '.metadata.annotations["sandbox-manual"]', operator: DoesNotExist}
  next:
    statusTemplate: |
      phase: Running
      conditions:
        - {type: Ready, status: "True"}
        - {type: ContainersReady, status: "True"}
      containerStatuses:
      {{ range .spec.containers }}
        - name: {{ .name | Quote }}
          image: {{ .image | Quote }}
          ready: true
          restartCount: 0
          state:
            running: {startedAt: {{ Now | Quote }}}
      {{ end }}
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: box-stops
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
      - {key: .status.phase, operator: In, values: [Running]}
      - {key: '.metadata.annotations["kubectl-gpu.dev/end-reason"]', operator: Exists}
      - {key: '.metadata.annotations["sandbox-manual"]', operator: DoesNotExist}
  next:
    statusTemplate: |
      phase: Succeeded
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: pod-goes
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
      - {key: .metadata.deletionTimestamp, operator: Exists}
  next:
    delete: true
---
# With no stage for nodes, kwok would add its own and keep every node Ready.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata:
  name: node-stays
spec:
  resourceRef: {apiGroup: v1, kind: Node}
  selector:
    matchLabels: {sandbox/never: "true"}
  next:
    statusTemplate: "phase: Running"

apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# Only the leader may plan, and it learns that it leads when its caches fill.
delayCacheUntilActive: true
leaderElection:
  leaderElect: true
  resourceName: kubectl-gpu-scheduler
  resourceNamespace: kubectl-gpu-system
  leaseDuration: 10s
  renewDeadline: 7s
  retryPeriod: 1s
clientConnection:
  qps: -1
podMaxBackoffSeconds: 4
profiles:
  - schedulerName: kubectl-gpu
    plugins:
      multiPoint:
        enabled:
          - name: KubectlGPU
        # The webhook refuses the pods that these are for, and nothing is preempted.
        disabled:
          - name: DefaultPreemption
          - name: DefaultBinder
          - name: InterPodAffinity
          - name: PodTopologySpread
          - name: NodePorts
      preScore:
        disabled: [{name: "*"}]
      score:
        disabled: [{name: "*"}]

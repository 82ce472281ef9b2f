# Each new pod template of a StatefulSet of five goes to the canary, waits for approval, then goes to one pair at a time.
# Give the StatefulSet `updateStrategy: {type: OnDelete}`, so that only the rollout restarts its pods.
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: ShardingConfig
metadata: {name: queue, namespace: queue-system}
spec:
  controller: {leaderElectionName: queue-operator}
  root:
    prefix: queue
    targetStatefulSet: queue-operator
    canary: {replicas: 1, inNamespaces: [sandbox, staging]}
    auto: {shardingSize: 2, everyShardReplicas: 2}
    resourceSelector:
      - relateResources:
          - {apiGroups: [example.com], resources: [queues]}
          - {apiGroups: [apps], resources: [statefulsets]}
          - {apiGroups: [""], resources: [pods, services, events]}
    rollout:
      approval: AfterCanary
      # The canary's writes to any other resource, which every shard sees, change nothing.
      dryRunShared: true
      analysis:
        checkIntervalSeconds: 30
        checkFailedTimes: 2
        checkPassedTimes: 10
        # An idle canary has shown nothing.
        minWrites: 20
        metrics:
          - {name: errorRate, max: 0.05}
          # Against a shard of the stable revision.
          - {name: writeRate, max: 10}
          - {name: deleteRate, max: 2}
          - {name: openBreakers, max: 0}
          - {name: restarts, max: 0}
          # This one needs the chart's prometheus.url.
          - name: backlog
            query: max(workqueue_depth{namespace="$namespace", pod=~"$pods"})
            max: 100

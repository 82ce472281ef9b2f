# Two shards that divide the namespaces of every cluster alike, and a breaker that each cluster has for itself.
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: ShardingConfig
metadata: {name: widgets, namespace: widget-system}
spec:
  controller: {leaderElectionName: widget-operator-lock}
  root:
    prefix: widgets
    targetStatefulSet: widget-operator
    auto: {shardingSize: 2, everyShardReplicas: 1}
    resourceSelector:
      - relateResources: [{apiGroups: [example.com], resources: [widgets]}]
---
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: CircuitBreaker
metadata: {name: members, namespace: widget-system}
spec:
  selector:
    matchLabels: {app: widget-operator}
  rateLimitings:
    - name: updates
      triggerPolicy: Normal
      bucket: {burst: 300, limit: 1, interval: 1h}
      recoverPolicy: {type: Manual}
      resourceRules:
        - {clusters: [east, west, south], apiGroups: [example.com], resources: [widgets/status], verbs: [update]}

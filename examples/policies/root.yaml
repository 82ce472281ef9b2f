# A plan for a StatefulSet of seven: pod 0 is a canary for two namespaces, and three pairs divide the rest by hash.
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: ShardingConfig
metadata: {name: cache, namespace: operators}
spec:
  controller: {leaderElectionName: cache-operator}
  root:
    prefix: cache
    targetStatefulSet: cache-operator
    canary: {replicas: 1, inNamespaces: [sandbox, staging]}
    auto: {shardingSize: 3, everyShardReplicas: 2}
    # Name what the operator reconciles and what it makes for that. Every shard sees all of any other resource.
    resourceSelector:
      - relateResources:
          - {apiGroups: [example.com], resources: [caches]}
          - {apiGroups: [apps], resources: [statefulsets]}
          - {apiGroups: [""], resources: [pods, services]}

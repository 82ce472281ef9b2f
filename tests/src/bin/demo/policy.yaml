# Both pods of the demo get this file. Each finds its own shard by its labels.
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: ShardingConfig
metadata: {name: shops, namespace: operators}
spec:
  selector:
    matchLabels: {statefulset.kubernetes.io/pod-name: operator-0}
  controller: {leaderElectionName: operator-lock}
  limits:
    - relateResources:
        - {apiGroups: ["*"], resources: [namespaces, configmaps, pods]}
      selector:
        matchExpressions:
          - {key: ctrlmesh.kusionstack.io/namespace, operator: In, values: [shop-east, shop-west]}
---
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: ShardingConfig
metadata: {name: banks, namespace: operators}
spec:
  selector:
    matchLabels: {statefulset.kubernetes.io/pod-name: operator-1}
  controller: {leaderElectionName: operator-lock}
  limits:
    - relateResources:
        - {apiGroups: ["*"], resources: [namespaces, configmaps, pods]}
      selector:
        matchExpressions:
          - {key: ctrlmesh.kusionstack.io/namespace, operator: In, values: [bank-north, bank-south]}
---
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: CircuitBreaker
metadata: {name: careful, namespace: operators}
spec:
  rateLimitings:
    - name: podDeletes
      triggerPolicy: Normal
      bucket: {burst: 5, limit: 5, interval: 1h}
      recoverPolicy: {type: SleepingWindow, sleepingWindowSize: 15m}
      resourceRules:
        - {apiGroups: [""], resources: [pods], verbs: [delete], namespaces: ["*"]}

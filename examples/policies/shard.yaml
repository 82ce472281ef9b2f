# Two shards written by hand. The first pod of the StatefulSet looks after two tenants, the second after all others.
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: ShardingConfig
metadata: {name: tenants, namespace: operators}
spec:
  selector:
    matchLabels: {statefulset.kubernetes.io/pod-name: queue-operator-0}
  controller: {leaderElectionName: queue-operator}
  limits:
    - relateResources:
        - {apiGroups: ["*"], resources: [pods, services]}
      selector:
        matchExpressions:
          - {key: ctrlmesh.kusionstack.io/namespace, operator: In, values: [billing, shop]}
  # The operator reads the Services of this namespace whatever it is reconciling.
  shared:
    - {apiGroups: [""], resources: [services], namespaces: [ingress]}
---
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: ShardingConfig
metadata: {name: others, namespace: operators}
spec:
  selector:
    matchLabels: {statefulset.kubernetes.io/pod-name: queue-operator-1}
  controller: {leaderElectionName: queue-operator}
  limits:
    - relateResources:
        - {apiGroups: ["*"], resources: [pods, services]}
      selector:
        matchExpressions:
          - {key: ctrlmesh.kusionstack.io/namespace, operator: NotIn, values: [billing, shop]}
  shared:
    - {apiGroups: [""], resources: [services], namespaces: [ingress]}

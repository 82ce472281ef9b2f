# A new version runs against the live cluster, leads under a lock of its own, and changes nothing.
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: CircuitBreaker
metadata: {name: shadow, namespace: operators}
spec:
  selector:
    matchLabels: {app: queue-operator-next}
  writes: DryRun
  leaderElectionName: queue-operator

apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: CircuitBreaker
metadata: {name: guardrails, namespace: operators}
spec:
  selector:
    matchLabels: {app: queue-operator}
  rateLimitings:
    # Ten pods may go at once, and then two a minute. Past that, no pod is deleted for ten minutes.
    - name: pod-deletes
      triggerPolicy: Normal
      bucket: {burst: 10, limit: 2, interval: 1m}
      recoverPolicy: {type: SleepingWindow, sleepingWindowSize: 10m}
      resourceRules:
        - {apiGroups: [""], resources: [pods], verbs: [delete], namespaces: ["*"]}
    # Lost volumes do not come back, so this breaker stays open until someone resets it.
    - name: volume-deletes
      triggerPolicy: Normal
      bucket: {burst: 3, limit: 3, interval: 1h}
      recoverPolicy: {type: Manual}
      resourceRules:
        - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [delete]}
    # Reports any one object that is rewritten in a loop, and refuses nothing yet.
    - name: hot-loops
      triggerPolicy: LimiterOnly
      perObject: true
      enforcement: Audit
      bucket: {burst: 30, limit: 1, interval: 1s}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: [update, patch]}

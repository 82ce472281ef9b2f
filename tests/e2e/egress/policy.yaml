# Egress rules in controller-mesh's own spellings. The test replaces SCHEME, and makes the bucket and the delay small.
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: CircuitBreaker
metadata: {name: careful}
spec:
  selector:
    matchLabels: {app: operator}
  rateLimitings:
    - name: drainCalls
      triggerPolicy: LimiterOnly
      bucket: {burst: 3, limit: 1, interval: 1h}
      restRules:
        - {method: POST, url: "SCHEME://lb.example.com/pools/*"}
  trafficInterceptRules:
    - name: ourHosts
      interceptType: Whitelist
      contentType: Regexp
      contents: ['.*\.example\.com']
      methods: [GET, POST]
---
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: FaultInjection
metadata: {name: flaky}
spec:
  httpFault:
    - delay: {fixedDelay: 700ms, percent: 100}
      match:
        - {method: POST, url: "SCHEME://lb.example.com/*/drain"}
    - abort: {httpStatus: 500, percent: 100}
      match:
        - {method: GET, url: "SCHEME://lb.example.com/broken"}

# Rules for calls to hosts outside the cluster. They hold in pods that opt in: see ../egress.
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: CircuitBreaker
metadata: {name: outbound, namespace: operators}
spec:
  selector:
    matchLabels: {app: queue-operator}
  rateLimitings:
    - name: dns-changes
      triggerPolicy: LimiterOnly
      bucket: {burst: 5, limit: 1, interval: 2s}
      properties: {statusCode: "417"}
      restRules:
        - {method: PUT, url: "https://dns.example.com/zones/*"}
  trafficInterceptRules:
    - name: own-hosts
      interceptType: Whitelist
      contentType: Regexp
      contents: ['[a-z]+\.example\.com']
      methods: [GET, PUT]
---
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: FaultInjection
metadata: {name: outbound, namespace: operators}
spec:
  httpFault:
    - delay: {fixedDelay: 1500ms, percent: 12.5}
      match:
        - {method: PUT, url: "https://dns.example.com/*/records"}
    - abort: {httpStatus: 503, percent: "5"}
      match:
        httpMatch:
          - host: {exact: dns.example.com}
            path: {regex: "/zones/.*"}
            method: GET
            headers: [{name: x-tenant, value: shop}]

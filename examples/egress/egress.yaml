# A pod whose calls to outside hosts are governed, and its rules.
#
#   kubectl apply -f egress.yaml
#   kubectl exec caller -- curl -s https://example.com/            # allowed
#   kubectl exec caller -- curl -s https://example.com/broken      # 503, from the fault
#   kubectl exec caller -- curl -s -X PUT https://example.com/     # 403: the Whitelist has only GET
#   kubectl exec caller -- curl -sS https://example.org/           # a TLS alert: no rule names it
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: CircuitBreaker
metadata: {name: caller}
spec:
  selector:
    matchLabels: {app: caller}
  trafficInterceptRules:
    - {name: reads, interceptType: Whitelist, contents: [example.com], methods: [GET]}
---
apiVersion: ctrlmesh.kusionstack.io/v1alpha1
kind: FaultInjection
metadata: {name: caller}
spec:
  selector:
    matchLabels: {app: caller}
  httpFault:
    - abort: {httpStatus: 503, percent: 100}
      match:
        - {method: GET, url: "https://example.com/broken"}
---
apiVersion: v1
kind: Pod
metadata:
  name: caller
  labels: {app: caller, ctrlmesh.kusionstack.io/enable-proxy: "true"}
  annotations:
    ctrlmesh.kusionstack.io/egress-ports: 80, 443
    ctrlmesh.kusionstack.io/egress-inspect: example.com
spec:
  containers:
    - name: main
      image: buildpack-deps:curl
      command: [sleep, infinity]

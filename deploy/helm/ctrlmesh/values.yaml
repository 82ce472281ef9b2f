# One image holds the manager, the agent and ctrlmesh-init.
image:
  repository: ctrlmesh
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. Each must exist in this namespace, and in those of meshed pods.
  pullSecrets: []

# What is added to meshed pods. A pod's annotations override these; a change reaches a pod when it is replaced.
injection:
  # auto, ebpf or iptables.
  backend: auto
  # By default, true from Kubernetes 1.29. Set it to false while any node is older.
  nativeSidecar: null
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  logLevel: info
  accessLog: false
  keepClusterCa: false

manager:
  replicas: 2
  logLevel: info
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

# The webhooks' certificate.
certificate:
  # How often the manager replaces the one that it makes itself.
  renewal: 720h
  certManager:
    # Have cert-manager issue it instead.
    enabled: false
    # As in a Certificate. By default the chart makes a CA of its own.
    issuerRef: {}

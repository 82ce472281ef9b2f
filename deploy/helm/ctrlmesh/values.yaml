# One image holds the manager, the agent and ctrlmesh-init.
image:
  repository: ctrlmesh
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. Each must exist in this namespace, and in those of meshed pods.
  pullSecrets: []

# Where meshed pods' agents run: sidecar or node. The pod label ctrlmesh.kusionstack.io/mode overrides it.
mode: sidecar

# What is added to meshed pods. A pod's annotations override these; a change reaches a pod when it is replaced.
injection:
  # auto, ebpf or iptables.
  backend: auto
  # By default, true from Kubernetes 1.29. Set it to false while any node is older.
  nativeSidecar: null
  # A sidecar also requests 256Mi of ephemeral-storage, unless this has a request or a limit for that.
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

prometheus:
  # Where the queries of rollouts' metrics go, such as http://prometheus.monitoring:9090. The built-in metrics need none.
  url: ""
  # For the Prometheus Operator: PodMonitors for the manager, the sidecars of all namespaces, and the node agents.
  podMonitors:
    enabled: false
    # The labels that your Prometheus selects PodMonitors by.
    labels: {}

rehearsal:
  # The namespaces in which rollouts may rehearse. They must exist, and there the manager gets the right to create pods.
  namespaces: []

# The DaemonSet of node mode. It takes its logLevel and accessLog from `injection`.
nodeAgent:
  # Run it even with `mode: sidecar`: for pods that ask by label, or until the last of those in node mode has gone.
  enabled: false
  # kubelet's --root-dir.
  kubeletDir: /var/lib/kubelet
  # Where each node keeps its pods' keys, shards and breakers. Do not change it under running pods.
  stateDir: /var/lib/ctrlmesh
  # What one pod may hold: open requests and watches, replies that it has not read, and protobuf lists in stateDir.
  perPod: {requests: 16384, unreadMiB: 128, spoolMiB: 4096}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations:
    - operator: Exists
  podAnnotations: {}

# For ShardingConfigs with `filter: Labels`. Needs Kubernetes 1.28.
labelling:
  # The resources that may be labelled, as in [pods, widgets.example.com]. The manager gets the right to
  # list and patch all their objects.
  resources: []
  # How many existing objects are labelled in a second.
  rate: 50

# The webhooks' certificate.
certificate:
  # How often the manager replaces the one that it makes itself.
  renewal: 720h
  certManager:
    # Have cert-manager issue it instead.
    enabled: false
    # As in a Certificate. By default the chart makes a CA of its own.
    issuerRef: {}

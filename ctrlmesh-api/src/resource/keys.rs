//! The label and annotation keys that have a meaning to ctrlmesh.

/// Computed for every object: the name of its namespace.
pub const NAMESPACE: &str = "ctrlmesh.kusionstack.io/namespace";
/// Computed for every object: [`crate::hash::shard_hash`] of its namespace, in decimal.
pub const SHARD_HASH: &str = "ctrlmesh.kusionstack.io/shard-hash";
/// Computed for every object: [`crate::hash::bucket`] of its namespace, in decimal.
pub const BUCKET: &str = "ctrlmesh.kusionstack.io/bucket";
/// Computed for every object: [`crate::hash::object_bucket`] of its name or its controller's, in decimal.
pub const OBJECT_BUCKET: &str = "ctrlmesh.kusionstack.io/object-bucket";
/// Computed for every object: always `"true"`.
pub const CONTROL: &str = "ctrlmesh.kusionstack.io/control";
/// Computed for every object: the name of its cluster, which is [`ctrlmesh_wire::cluster::HOME`] for the pod's own.
pub const CLUSTER: &str = "ctrlmesh.kusionstack.io/cluster";
/// The keys that the agent computes. It never reads them from an object's labels.
pub const COMPUTED: [&str; 6] = [NAMESPACE, SHARD_HASH, BUCKET, OBJECT_BUCKET, CONTROL, CLUSTER];

/// The annotation on the labelling webhooks' configuration that holds how far labelling has come.
pub const LABELLING_STATE: &str = "ctrlmesh.kusionstack.io/ledger";
/// The label that names the root which a ShardingConfig was made from.
pub const AUTO_SHARDING_ROOT: &str = "ctrlmesh.kusionstack.io/auto-sharding-root";
/// The label in which Kubernetes gives each pod of a StatefulSet its own name.
pub const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
/// The label in which Kubernetes gives each pod of a StatefulSet its ordinal.
pub const POD_INDEX: &str = "apps.kubernetes.io/pod-index";

/// The label that switches a CircuitBreaker off, whatever its value.
pub const DISABLE_BREAKER: &str = "circuitbreaker.ctrlmesh.kusionstack.io/disable";
/// The label that switches a FaultInjection off, whatever its value.
pub const DISABLE_FAULTS: &str = "faultinjection.ctrlmesh.kusionstack.io/disable";
/// The annotation whose every new value closes a CircuitBreaker's breakers.
pub const RESET: &str = "ctrlmesh.kusionstack.io/reset";
/// The label on a CircuitBreaker that `ctrlmesh pause` made, and that `ctrlmesh resume` may delete.
pub const PAUSE: &str = "ctrlmesh.kusionstack.io/pause";

/// The label that injection gives a meshed pod. Its value is the mode: `sidecar` or `node`.
pub const INJECTED: &str = "ctrlmesh.kusionstack.io/injected";
/// Computed for a pod of a root's Deployment: the name of the shard in which the root's status gives it a slot.
pub const SLOT: &str = "ctrlmesh.kusionstack.io/slot";
/// The label on an agent's Lease that holds its pod's UID.
pub const POD_UID: &str = "ctrlmesh.kusionstack.io/pod-uid";
/// The annotation on an agent's Lease that holds its report.
pub const REPORT: &str = "ctrlmesh.kusionstack.io/report";
/// The annotation on an agent's Lease that holds the manager's orders.
pub const ORDERS: &str = "ctrlmesh.kusionstack.io/orders";
/// The annotation on an agent's Lease that holds the shards of the report and the orders, if they are too large for those.
pub const SHARDS: &str = "ctrlmesh.kusionstack.io/shards";
/// The label on a Role or RoleBinding of the manager's that names the namespace of the pods that it is for.
pub const GRANTED_TO: &str = "ctrlmesh.kusionstack.io/granted-to";
/// The annotation on an agent's Lease that names its pod's workload, as `Kind/name`.
pub const WORKLOAD: &str = "ctrlmesh.kusionstack.io/workload";
/// The annotation on an agent's Lease that names its pod's ServiceAccount.
pub const SERVICE_ACCOUNT: &str = "ctrlmesh.kusionstack.io/service-account";
/// The annotation in which the manager lists the cluster's namespaces for the agents of sharded pods.
pub const NAMESPACE_LIST: &str = "ctrlmesh.kusionstack.io/namespace-list";
/// The label in which Kubernetes gives each pod of a Deployment the hash of its template.
pub const POD_TEMPLATE_HASH: &str = "pod-template-hash";

/// The label in which Kubernetes names the ControllerRevision that a pod of a StatefulSet was made from.
pub const CONTROLLER_REVISION: &str = "controller-revision-hash";
/// The label in which the injector says which revision it gave a pod, under a root that has a rollout.
pub const REVISION: &str = "ctrlmesh.kusionstack.io/revision";
/// The annotation on a root that holds the last `ctrlmesh rollout` command.
pub const ROLLOUT: &str = "ctrlmesh.kusionstack.io/rollout";
/// The label that names the root for whose rollout the manager made a ControllerRevision or a CircuitBreaker.
pub const ROLLOUT_OF: &str = "ctrlmesh.kusionstack.io/rollout-of";

/// The pod label that asks for injection. As a namespace's label, it lets pods there ask by annotation.
pub const ENABLE_PROXY: &str = "ctrlmesh.kusionstack.io/enable-proxy";
/// The pod label that asks for the iptables backend.
pub const ENABLE_IPTABLES: &str = "ctrlmesh.kusionstack.io/enable-iptables";
/// The pod annotation that chooses the backend.
pub const BACKEND: &str = "ctrlmesh.kusionstack.io/backend";
/// The pod annotation that sizes the injected containers, as JSON.
pub const PROXY_RESOURCE: &str = "ctrlmesh.kusionstack.io/proxy-resource";
/// The pod annotation that sets the agent's log level.
pub const LOG_LEVEL: &str = "ctrlmesh.kusionstack.io/log-level";
/// The pod annotation that turns on the agent's access log.
pub const ACCESS_LOG: &str = "ctrlmesh.kusionstack.io/access-log";
/// The pod annotation that keeps the cluster's CA in its `ca.crt`.
pub const KEEP_CLUSTER_CA: &str = "ctrlmesh.kusionstack.io/keep-cluster-ca";
/// The pod annotation that gives the uid of a service mesh's proxy, whose connections are not redirected.
pub const MESH_PROXY_UID: &str = "ctrlmesh.kusionstack.io/mesh-proxy-uid";
/// The pod annotation that names a ConfigMap to take its policy from.
pub const POLICY_CONFIG_MAP: &str = "ctrlmesh.kusionstack.io/policy-config-map";
/// The pod label that chooses the mode, `sidecar` or `node`, against the cluster's.
pub const MODE: &str = "ctrlmesh.kusionstack.io/mode";
/// The pod annotation that lists the kubeconfigs whose servers are intercepted.
pub const KUBECONFIGS: &str = "ctrlmesh.kusionstack.io/kubeconfigs";
/// The pod annotation that lists the paths below which an apiserver passes requests on to other clusters.
pub const GATEWAYS: &str = "ctrlmesh.kusionstack.io/gateways";
/// The pod annotation that makes it a shadow, whether or not a CircuitBreaker gives it `writes: DryRun`.
pub const SHADOW: &str = "ctrlmesh.kusionstack.io/shadow";
/// The pod annotation that makes it a plan's shadow. As a label, it names the plan that an object belongs to.
pub const PLAN: &str = "ctrlmesh.kusionstack.io/plan";
/// The label that gives a plan's shadow its shard, by that shard's index.
pub const PLAN_SHARD: &str = "ctrlmesh.kusionstack.io/plan-shard";
/// The pod annotation that lists the outbound ports to intercept.
pub const EGRESS_PORTS: &str = "ctrlmesh.kusionstack.io/egress-ports";
/// The pod annotation that lists the hosts whose TLS is opened.
pub const EGRESS_INSPECT: &str = "ctrlmesh.kusionstack.io/egress-inspect";
/// The pod annotation that names a file of private authorities which verify those hosts.
pub const EGRESS_CA: &str = "ctrlmesh.kusionstack.io/egress-ca";

//! ShardingConfig: which objects a pod sees.

use ctrlmesh_wire::selector::LabelSelector;
use kube::CustomResource;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Rollout, ShardingConfigStatus, Slot, is_default};

/// The most pods that one shard of a root may have.
pub const MAX_REPLICAS: u32 = 1000;

/// One shard, or with `root` a plan that yields several.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "ctrlmesh.kusionstack.io", version = "v1alpha1", kind = "ShardingConfig", namespaced)]
#[kube(shortname = "shard", category = "ctrlmesh", status = "ShardingConfigStatus")]
#[kube(derive = "PartialEq", derive = "Default")]
#[kube(doc = "Limits what an operator's pods see to one shard of the cluster.")]
#[kube(printcolumn(name = "Lock", type_ = "string", json_path = ".spec.controller.leaderElectionName"))]
#[kube(printcolumn(name = "StatefulSet", type_ = "string", json_path = ".spec.root.targetStatefulSet"))]
#[kube(printcolumn(name = "Deployment", type_ = "string", json_path = ".spec.root.targetDeployment"))]
#[kube(printcolumn(name = "Shards", type_ = "integer", json_path = ".spec.root.auto.shardingSize"))]
#[kube(printcolumn(
    name = "InSync",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="InSync")].status"#
))]
#[kube(printcolumn(name = "Rollout", type_ = "string", json_path = ".status.rollout.phase"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase", default)]
pub struct ShardingConfigSpec {
    /// The pods of this namespace that hold the shard. On a root, it narrows the selector of each child.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// What the shard sees. An object must meet every limit that matches its resource.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<Limit>,
    /// The operator's leader election.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<Controller>,
    /// The operator's admission webhook. Pods that are created with this pass each call on to the shard that owns
    /// its object. Needs ctrlmesh-manager.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Webhook>,
    /// Objects that every shard sees, whatever the limits say. Every shard may create and update the namespaced ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<Shared>,
    /// Whether a shard is refused the writes that are another shard's to make. The default is true. With false
    /// they pass, and are counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence_writes: Option<bool>,
    /// Who leaves out other shards' objects. With Labels, ctrlmesh-manager labels the resources that the limits
    /// name, and the apiserver filters them once it has. An edit applies at once, and changes nothing that pods see.
    #[serde(skip_serializing_if = "is_default")]
    pub filter: FilterMode,
    /// How running pods take up an edit that changes their shard. Needs ctrlmesh-manager.
    #[serde(skip_serializing_if = "is_default")]
    pub handover: Handover,
    /// Makes this a root: it selects no pod itself, and yields a ShardingConfig for each shard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<Root>,
    /// Set on the one shard of an operator that owns the pod's namespace, and the cluster-scoped objects, where no
    /// shard's limits give them an owner. It lists what the other shards' limits do claim.
    ///
    /// It is worked out when a pod is assigned, and is no part of the resource that people write.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub claimed: Option<Vec<Limit>>,
}

impl ShardingConfig {
    /// The slots that the status records, if this is a root that targets a Deployment.
    pub fn slots(&self) -> &[Slot] {
        self.status.as_ref().and_then(|status| status.root.as_ref()).map_or(&[], |root| &root.slots)
    }
}

impl ShardingConfigSpec {
    /// The name of the operator's first leader lock, if it has any. It tells one operator's shards from another's.
    pub fn lock(&self) -> Option<&str> {
        let controller = self.controller.as_ref()?;
        controller.main_lock().or(controller.locks.first().map(|lock| lock.name.as_str()))
    }

    /// All of the operator's leader locks. `leaderElectionName` comes last, so that an entry of the same name
    /// can say more about it.
    pub fn locks(&self) -> Vec<LockSpec> {
        let Some(controller) = &self.controller else { return Vec::new() };
        controller.locks.iter().cloned().chain(controller.main_lock().map(LockSpec::named)).collect()
    }
}

/// Who leaves out other shards' objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FilterMode {
    /// The agent filters. No object is written to.
    #[default]
    Agent,
    /// The apiserver filters by labels, and the agent filters what it sends once more.
    Labels,
}

/// Restart, the default, replaces the pods, and suits any operator. Live restarts nothing: the operator sees what
/// it loses as deleted, so it must do no clean-up on a delete event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "the type's own description has them")]
pub enum Handover {
    #[default]
    Restart,
    Live,
}

/// A condition that objects of some resources must meet to be in the shard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = reject_object_selector)]
pub struct Limit {
    /// The resources that are limited. With none, all are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub relate_resources: Vec<ResourceGroup>,
    /// The clusters in which they are limited. With none, in all. The pod's own is "home".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
    /// The objects that are in the shard. The keys ctrlmesh.kusionstack.io/namespace, /shard-hash, /bucket
    /// and /control are computed from an object's namespace, and /cluster is its cluster; any other key is one of its labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}

/// Published manifests spell `selector` this way. The apiserver would prune an undeclared field, and the
/// shard would then see everything. An `enum` gets the fix into its error even where there is no CEL.
fn reject_object_selector(schema: &mut Schema) {
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        let rejected = json!({
            "description": "Always rejected: the field is called selector.",
            "x-kubernetes-preserve-unknown-fields": true,
            "enum": ["none: rename objectSelector to selector"],
        });
        properties.insert("objectSelector".to_owned(), rejected);
    }
}

/// Resources, named as in RBAC. An empty list matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceGroup {
    /// API groups: "" is the core group, and "*" is any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    /// Plural resource names, or "*".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
}

/// Objects that every shard sees. An empty list matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Shared {
    /// API groups: "" is the core group, and "*" is any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    /// Plural resource names, or "*".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    /// Namespaces, or "*".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Clusters, or "*". The pod's own is "home".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
    /// More writes that every shard may make to them. With Delete, an operator that sweeps up what it takes for
    /// orphans deletes the other shards' objects.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<SharedWrite>,
}

/// Delete covers deletecollection and eviction. Status is a write to the status subresource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "the type's own description has them")]
pub enum SharedWrite {
    Delete,
    Status,
}

/// The operator's leader election.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Controller {
    /// The name of the operator's leader lock. Each shard gets its own: the name, "---", and the shard's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader_election_name: Option<String>,
    /// More locks, or the same with a namespace or resource. Each shard gets its own of each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub locks: Vec<LockSpec>,
}

impl Controller {
    /// The `leaderElectionName`, unless that is empty.
    pub fn main_lock(&self) -> Option<&str> {
        self.leader_election_name.as_deref().filter(|name| !name.is_empty())
    }
}

/// A leader lock, or several whose names begin alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LockSpec {
    /// The name that the operator uses. If it ends in "*", every name that begins with the rest.
    pub name: String,
    /// The namespace that it is in. With none, any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// What it is kept in, as PLURAL or PLURAL.GROUP: leases, configmaps, endpoints, kopfpeerings, clusterkopfpeerings
    /// or another custom resource. With none, a Lease, or a ConfigMap or Endpoints that is used as a lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
}

impl LockSpec {
    /// The lock `name`, in any namespace.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// Whether the lock's name ends in `*`.
    pub fn is_pattern(&self) -> bool {
        self.name.ends_with('*')
    }

    /// Whether this entry covers a lock that the operator calls `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.name.strip_suffix('*').map_or(self.name == name, |prefix| name.starts_with(prefix))
    }

    /// The plural name of the lock's resource, if one is given.
    pub fn plural(&self) -> Option<&str> {
        self.resource.as_deref()?.split('.').next()
    }

    /// The API group of the lock's resource, if one is given or the resource is built in.
    pub fn group(&self) -> Option<&str> {
        let resource = self.resource.as_deref()?;
        resource.split_once('.').map(|(_, group)| group).or_else(|| super::names::only_group_of(resource))
    }
}

/// Where the operator serves its admission webhook.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    /// The directory that holds its tls.crt and tls.key, on a volume.
    pub cert_dir: String,
    /// The port that it listens on.
    #[schemars(with = "i32", range(min = 1, max = 65535))]
    pub port: u16,
}

/// A plan that divides a workload's pods, and the cluster's namespaces, into shards.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Root {
    /// Yield no children.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disable: bool,
    /// Children are named PREFIX-0-canary, PREFIX-1-normal, PREFIX-2-normal and so on.
    pub prefix: String,
    /// The StatefulSet whose pods are given to the shards, in the order of their ordinals.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target_stateful_set: String,
    /// Instead of targetStatefulSet: the Deployment whose pods are given to the shards. Needs ctrlmesh-manager.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target_deployment: String,
    /// The limits of each child, before its share of the namespaces is added to each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_selector: Vec<Limit>,
    /// A shard for chosen namespaces, held by the first pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    /// The shards that divide the other namespaces by hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto: Option<Auto>,
    /// Takes a new revision of the workload to the canary first, then shard by shard. Needs ctrlmesh-manager.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

/// A shard for chosen namespaces. Give inNamespaces or inShardHash, not both.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Canary {
    /// How many pods hold it. With 0, its namespaces stay with the other shards.
    #[schemars(with = "i32", range(min = 0, max = MAX_REPLICAS))]
    pub replicas: u32,
    /// Its namespaces, by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_namespaces: Vec<String>,
    /// Its namespaces, by hash: "0" to "31".
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_shard_hash: Vec<String>,
}

/// Shards that divide namespaces by hash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Auto {
    /// How many shards there are, besides the canary: up to 32, or 256 with the strategy Consistent.
    #[schemars(with = "i32", range(min = 1, max = crate::hash::BUCKETS))]
    pub sharding_size: u32,
    /// How many pods hold each.
    #[schemars(with = "i32", range(min = 1, max = MAX_REPLICAS))]
    pub every_shard_replicas: u32,
    /// How namespaces are divided. Modulo, the default, is controller-mesh's way. Consistent is even for any
    /// number of shards, and moves the fewest namespaces when that number changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strategy: Strategy,
}

/// How a root divides namespaces among its shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    /// Each shard gets a block of values of the key shard-hash.
    #[default]
    Modulo,
    /// Each shard gets values of the key bucket. A new shard takes some from each of the others, and no other bucket
    /// moves.
    Consistent,
}

//! What a shard sees of the cluster, and what it may write.

mod buckets;
mod denial;
mod held;
mod ownership;
mod source;
mod territory;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

use ctrlmesh_api::hash::{BUCKETS, HASHES, Keys, bucket, shard_hash};
use ctrlmesh_api::resource::names::{self, ANY, Target, builtin};
use ctrlmesh_api::resource::{self, ShardingConfigSpec, SharedWrite, keys};
use ctrlmesh_wire::group_resource::GroupResource;
use ctrlmesh_wire::problem::Problems;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::{LabelSelector, Requirement};

use self::buckets::Buckets;
use crate::lock::Locks;

pub use denial::shared_entry;
pub use held::{Held, HeldError};
pub use ownership::{Action, Denial, Permission, is_never_fenced};
pub use source::{LABELLED_WATCH_SECONDS, Source};
pub use view::View;

/// Whether a resource's objects live in namespaces. A request for all of them does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// They do, like Pods.
    Namespaced,
    /// They do not, like Nodes.
    Cluster,
}

/// A ShardingConfig, compiled for the pods of one namespace.
#[derive(Clone, Debug)]
pub struct Shard {
    name: String,
    locks: Locks,
    fences_writes: bool,
    labelled: Vec<(GroupResource, u64)>,
    rules: Arc<Rules>,
}

#[derive(Debug)]
struct Rules {
    own_namespace: String,
    limits: Vec<Limit>,
    shared: Vec<Shared>,
    /// What the operator's other shards own, if this one owns what they leave over.
    claimed: Option<Vec<Limit>>,
    /// Stands for a limit in a cluster that fails its requirements on the cluster key.
    nothing: Limit,
}

#[derive(Debug)]
struct Limit {
    targets: Vec<Target>,
    /// Where it applies.
    clusters: Vec<String>,
    /// Requirements on the cluster key.
    on_cluster: Vec<Requirement>,
    /// Requirements on the namespace key.
    on_namespace: Vec<Requirement>,
    /// Bit `n` is set if an object with hash `n` meets the requirements on the hash and control keys.
    hashes: u32,
    /// Those that meet the requirements on the bucket key.
    buckets: Buckets,
    /// Requirements on real labels, which the apiserver evaluates.
    on_labels: Vec<Requirement>,
}

#[derive(Debug)]
struct Shared {
    targets: Vec<Target>,
    namespaces: Vec<String>,
    clusters: Vec<String>,
    allow: Vec<SharedWrite>,
    /// Whether it may match a namespaced resource.
    is_namespaced: bool,
}

impl Shard {
    /// Compiles a spec that has passed validation.
    pub fn new(name: &str, spec: &ShardingConfigSpec, own_namespace: &str) -> Self {
        let rules = Rules {
            own_namespace: own_namespace.to_owned(),
            shared: spec.shared.iter().map(Shared::new).collect(),
            limits: spec.limits.iter().map(Limit::new).collect(),
            claimed: spec.claimed.as_ref().map(|limits| limits.iter().map(Limit::new).collect()),
            nothing: Limit { hashes: 0, ..Limit::new(&resource::Limit::default()) },
        };
        Self {
            name: name.to_owned(),
            locks: Locks::of_shard(name, spec.locks(), own_namespace),
            fences_writes: spec.fence_writes.unwrap_or(true),
            labelled: Vec::new(),
            rules: Arc::new(rules),
        }
    }

    /// The ShardingConfig's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The operator's leader locks, of which this shard has its own.
    pub fn locks(&self) -> &Locks {
        &self.locks
    }

    /// Whether the writes that [`Self::permission`] denies are refused.
    pub fn fences_writes(&self) -> bool {
        self.fences_writes
    }

    /// Lets it rely on the labels of these resources, each from a `resourceVersion` on.
    pub fn relying_on(self, labelled: Vec<(GroupResource, u64)>) -> Self {
        Self { labelled, ..self }
    }

    /// The version from which on it may rely on the labels of `request`'s resource.
    pub fn labelled_since(&self, request: &RequestInfo) -> Option<u64> {
        // The manager labels only its own cluster.
        let mut labelled = self.labelled.iter().filter(|_| request.cluster.is_empty());
        labelled.find(|(it, _)| request.is(&it.group, &it.plural)).map(|(_, since)| *since)
    }

    /// The part of `request`'s resource that is in the shard.
    pub fn view(&self, request: &RequestInfo) -> View {
        View::new(self.rules.clone(), request)
    }
}

impl Shared {
    fn new(shared: &resource::Shared) -> Self {
        let mut reported_already = Problems::default();
        let at = &mut reported_already.on("");
        let targets = names::targets(&shared.api_groups, &shared.resources, at);
        Self {
            is_namespaced: !targets.iter().all(|it| builtin::is_cluster_scoped(&it.group, &it.resource)),
            targets,
            namespaces: names::namespaces(&shared.namespaces, at),
            clusters: names::clusters(&shared.clusters, at),
            allow: shared.allow.clone(),
        }
    }

    /// Whether it lists `namespace` or, with `None`, every namespace.
    fn lists(&self, namespace: Option<&str>) -> bool {
        self.namespaces.iter().any(|it| it == ANY || Some(it.as_str()) == namespace)
    }
}

impl Limit {
    fn new(limit: &resource::Limit) -> Self {
        let mut reported_already = Problems::default();
        let mut targets = |groups: &[String], resources: &[String]| {
            names::targets(groups, resources, &mut reported_already.on(""))
        };
        let mut compiled = Self {
            targets: match limit.relate_resources.as_slice() {
                [] => targets(&[], &[]),
                groups => groups.iter().flat_map(|it| targets(&it.api_groups, &it.resources)).collect(),
            },
            clusters: names::clusters(&limit.clusters, &mut Problems::default().on("")),
            on_cluster: Vec::new(),
            on_namespace: Vec::new(),
            hashes: u32::MAX,
            buckets: Buckets::ALL,
            on_labels: Vec::new(),
        };
        for requirement in limit.selector.iter().flat_map(LabelSelector::requirements) {
            match requirement.key.as_str() {
                keys::NAMESPACE => compiled.on_namespace.push(requirement),
                keys::CLUSTER => compiled.on_cluster.push(requirement),
                keys::SHARD_HASH => {
                    let allowed = (0..HASHES).filter(|hash| requirement.holds(Some(&hash.to_string())));
                    compiled.hashes &= allowed.fold(0, |bits, hash| bits | 1 << hash);
                }
                keys::BUCKET => {
                    let allowed = (0..BUCKETS).filter(|bucket| requirement.holds(Some(&bucket.to_string())));
                    compiled.buckets = compiled.buckets & allowed.collect();
                }
                keys::CONTROL if requirement.holds(Some("true")) => {}
                keys::CONTROL => compiled.hashes = 0,
                _ => compiled.on_labels.push(requirement),
            }
        }
        compiled
    }

    /// Whether an object whose computed keys come from `key` meets this limit.
    fn admits(&self, key: &str) -> bool {
        self.hashes & (1 << shard_hash(key)) != 0
            && (self.buckets == Buckets::ALL || self.buckets.contains(bucket(key)))
            && self.on_namespace.iter().all(|requirement| requirement.holds(Some(key)))
    }

    /// As [`Self::admits`], for keys that need not be those of a real name.
    fn admits_keys(&self, keys: Keys<'_>) -> bool {
        self.hashes & (1 << keys.hash) != 0
            && self.buckets.contains(keys.bucket)
            && self.on_namespace.iter().all(|requirement| requirement.holds(Some(keys.namespace)))
    }

    fn admits_cluster(&self, request: &RequestInfo) -> bool {
        self.on_cluster.iter().all(|requirement| requirement.holds(Some(request.cluster_name())))
    }

    fn has_computed_keys(&self) -> bool {
        self.hashes != u32::MAX || self.buckets != Buckets::ALL || !self.on_namespace.is_empty()
    }

    /// Whether it divides by anything but real labels.
    fn is_keyed(&self) -> bool {
        self.has_computed_keys() || !self.on_cluster.is_empty()
    }
}

/// Whether `request` is for one of `clusters`.
fn is_among(clusters: &[String], request: &RequestInfo) -> bool {
    clusters.iter().any(|it| it == ANY || it == request.cluster_name())
}

/// How one of `targets` matches `request`'s resource, at best.
fn matching(targets: &[Target], request: &RequestInfo) -> Option<Match> {
    let in_group = targets.iter().filter(|target| target.group == ANY || target.group == request.group);
    let matches = in_group.filter_map(|target| match target.resource.as_str() {
        ANY => Some(Match::Wildcard),
        resource => (resource == request.resource).then_some(Match::Named),
    });
    matches.max()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Wildcard,
    Named,
}

fn reads_one_by_name(request: &RequestInfo) -> bool {
    matches!(request.verb, Verb::List | Verb::Watch) && !request.name.is_empty()
}

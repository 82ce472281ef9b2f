//! A ShardingConfig's `limits` and `shared`, compiled for matching.

use std::hash::Hasher;

use ctrlmesh_api::hash::{BUCKETS, ComputedKeys, HASHES, bucket, shard_hash};
use ctrlmesh_api::resource::names::{self, ANY, ResourcePattern, builtin};
use ctrlmesh_api::resource::{self, ShardingConfigSpec, SharedWriteKind, keys};
use ctrlmesh_wire::problem::ValidationProblems;
use ctrlmesh_wire::request::RequestInfo;
use ctrlmesh_wire::selector::{LabelRequirement, LabelSelector};

use super::buckets::HashBucketSet;
use super::by_object::DividedResources;

/// The compiled `limits`, `shared` and `claimed` of one shard.
#[derive(Debug)]
pub(super) struct ShardRules {
    pub own_namespace: String,
    pub limits: Vec<CompiledLimit>,
    pub shared: Vec<CompiledShared>,
    /// `None` unless a limit is on the object's bucket.
    pub by_object: Option<DividedResources>,
    /// What the operator's other shards own, if this one owns what they leave over.
    pub claimed: Option<Vec<CompiledLimit>>,
    /// A limit that admits nothing. It replaces a limit in a cluster that fails that limit's requirements on the
    /// cluster key.
    pub nothing: CompiledLimit,
}

impl ShardRules {
    pub fn new(spec: &ShardingConfigSpec, own_namespace: &str) -> Self {
        let limits: Vec<_> = spec.limits.iter().map(CompiledLimit::new).collect();
        Self {
            by_object: DividedResources::new(
                limits.iter().filter(|it| it.is_by_object).flat_map(|it| &it.targets),
            ),
            own_namespace: own_namespace.to_owned(),
            shared: spec.shared.iter().map(CompiledShared::new).collect(),
            limits,
            claimed: spec.claimed.as_ref().map(|limits| limits.iter().map(CompiledLimit::new).collect()),
            nothing: CompiledLimit { hashes: 0, ..CompiledLimit::new(&resource::ShardLimitSpec::default()) },
        }
    }

    /// A hash of the object buckets of every limit. It is stored, so it must never change.
    pub fn object_division(&self) -> u64 {
        let mut hasher = fnv::FnvHasher::default();
        self.limits.iter().flat_map(|it| it.object_buckets.bytes()).for_each(|byte| hasher.write_u8(byte));
        hasher.finish()
    }
}

/// One entry of `spec.limits`, with its requirements sorted by their keys.
#[derive(Debug)]
pub(super) struct CompiledLimit {
    pub targets: Vec<ResourcePattern>,
    /// The clusters in which the limit applies.
    pub clusters: Vec<String>,
    /// Requirements on the cluster key.
    pub on_cluster: Vec<LabelRequirement>,
    /// Requirements on the namespace key.
    pub on_namespace: Vec<LabelRequirement>,
    /// Bit `n` is set if an object with hash `n` meets the requirements on the hash and control keys.
    pub hashes: u32,
    /// The hash buckets that meet the requirements on the bucket key.
    pub buckets: HashBucketSet,
    /// The same for the key of the object's bucket, and whether there is any such requirement.
    pub object_buckets: HashBucketSet,
    pub is_by_object: bool,
    /// Requirements on real labels, which the apiserver evaluates.
    pub on_labels: Vec<LabelRequirement>,
}

impl CompiledLimit {
    fn new(limit: &resource::ShardLimitSpec) -> Self {
        let mut reported_already = ValidationProblems::default();
        let mut targets = |groups: &[String], resources: &[String]| {
            names::resource_patterns(groups, resources, &mut reported_already.on(""))
        };
        let mut compiled = Self {
            targets: match limit.relate_resources.as_slice() {
                [] => targets(&[], &[]),
                groups => groups.iter().flat_map(|it| targets(&it.api_groups, &it.resources)).collect(),
            },
            clusters: names::clusters(&limit.clusters, &mut ValidationProblems::default().on("")),
            on_cluster: Vec::new(),
            on_namespace: Vec::new(),
            hashes: u32::MAX,
            buckets: HashBucketSet::ALL,
            object_buckets: HashBucketSet::ALL,
            is_by_object: false,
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
                keys::BUCKET => compiled.buckets = compiled.buckets & buckets_meeting(&requirement),
                keys::OBJECT_BUCKET => {
                    compiled.object_buckets = compiled.object_buckets & buckets_meeting(&requirement);
                    compiled.is_by_object = true;
                }
                keys::CONTROL if requirement.holds(Some("true")) => {}
                keys::CONTROL => compiled.hashes = 0,
                _ => compiled.on_labels.push(requirement),
            }
        }
        compiled
    }

    /// Whether an object whose namespace keys come from `key` can meet this limit.
    pub fn admits(&self, key: &str) -> bool {
        self.hashes & (1 << shard_hash(key)) != 0
            && (self.buckets == HashBucketSet::ALL || self.buckets.contains(bucket(key)))
            && self.on_namespace.iter().all(|requirement| requirement.holds(Some(key)))
    }

    /// As [`Self::admits`], for keys that need not be those of a real name.
    pub fn admits_keys(&self, keys: ComputedKeys<'_>) -> bool {
        self.hashes & (1 << keys.hash) != 0
            && self.buckets.contains(keys.bucket)
            && keys.object_bucket.is_none_or(|bucket| self.object_buckets.contains(bucket))
            && self.on_namespace.iter().all(|requirement| requirement.holds(Some(keys.namespace)))
    }

    pub fn admits_cluster(&self, request: &RequestInfo) -> bool {
        self.on_cluster.iter().all(|requirement| requirement.holds(Some(request.cluster.name())))
    }

    pub fn has_computed_keys(&self) -> bool {
        self.hashes != u32::MAX
            || self.buckets != HashBucketSet::ALL
            || !self.on_namespace.is_empty()
            || self.divides_objects()
    }

    /// Whether it admits only some of the objects in a namespace.
    pub fn divides_objects(&self) -> bool {
        self.object_buckets != HashBucketSet::ALL
    }

    /// Whether the limit divides by anything but real labels.
    pub fn is_keyed(&self) -> bool {
        self.has_computed_keys() || !self.on_cluster.is_empty()
    }
}

fn buckets_meeting(requirement: &LabelRequirement) -> HashBucketSet {
    (0..BUCKETS).filter(|bucket| requirement.holds(Some(&bucket.to_string()))).collect()
}

/// One entry of `spec.shared`.
#[derive(Debug, PartialEq)]
pub(super) struct CompiledShared {
    pub targets: Vec<ResourcePattern>,
    pub namespaces: Vec<String>,
    pub clusters: Vec<String>,
    pub allow: Vec<SharedWriteKind>,
    /// Whether the entry may match a namespaced resource.
    pub is_namespaced: bool,
}

impl CompiledShared {
    fn new(shared: &resource::SharedObjectsSpec) -> Self {
        let mut reported_already = ValidationProblems::default();
        let at = &mut reported_already.on("");
        let targets = names::resource_patterns(&shared.api_groups, &shared.resources, at);
        Self {
            is_namespaced: !targets.iter().all(|it| builtin::is_cluster_scoped(&it.group, &it.resource)),
            targets,
            namespaces: names::namespaces(&shared.namespaces, at),
            clusters: names::clusters(&shared.clusters, at),
            allow: shared.allow.clone(),
        }
    }

    /// Whether the entry lists `namespace` or, with `None`, every namespace.
    pub fn lists(&self, namespace: Option<&str>) -> bool {
        self.namespaces.iter().any(|it| it == ANY || Some(it.as_str()) == namespace)
    }
}

/// Whether a limit or a `shared` entry matches a resource by `*` or by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ResourceMatch {
    Wildcard,
    Named,
}

/// Whether `request` is for one of `clusters`.
pub(super) fn is_among(clusters: &[String], request: &RequestInfo) -> bool {
    clusters.iter().any(|it| it == ANY || it == request.cluster.name())
}

/// The closest way in which any of `targets` matches `request`'s resource.
pub(super) fn matching(targets: &[ResourcePattern], request: &RequestInfo) -> Option<ResourceMatch> {
    let in_group = targets.iter().filter(|target| target.group == ANY || target.group == request.group);
    let matches = in_group.filter_map(|target| match target.resource.as_str() {
        ANY => Some(ResourceMatch::Wildcard),
        resource => (resource == request.resource).then_some(ResourceMatch::Named),
    });
    matches.max()
}

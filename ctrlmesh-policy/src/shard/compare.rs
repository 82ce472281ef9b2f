//! Compares shards by what they mean, with no list of the cluster's namespaces or resources.
//!
//! A shard tells objects apart only by the resources and names that it mentions, by the hashes of other names, and
//! by labels. So a few samples stand for every object that exists or ever will.

use std::collections::BTreeSet;

use ctrlmesh_api::hash::{BUCKETS, HASHES, NamespaceKeys};
use ctrlmesh_api::resource::names::ANY;
use ctrlmesh_wire::cluster::HOME;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::LabelRequirement;

use super::buckets::HashBucketSet;
use super::ownership::{ObjectClass, namespace_and_key};
use super::rules::CompiledLimit;
use super::{Shard, WriteAction, WritePermission};

/// Stands for every group, resource, name or label value that no shard mentions. It is valid as none of them.
const OTHER: &str = "?";

/// The objects of one resource in one namespace or, if `namespace` is empty, the cluster-scoped one named `key`.
struct ObjectSample<'a> {
    resource: &'a RequestInfo,
    namespace: &'a str,
    key: &'a str,
}

/// The objects of a [`ObjectSample`] that meet some limits.
struct SelectedObjects<'a> {
    /// Whether the sample's name meets the requirements on it.
    is_admitted: bool,
    /// The hashes that an [`OTHER`] name may have. It must also be in one of `buckets`.
    hashes: u32,
    buckets: HashBucketSet,
    labels: Vec<&'a LabelRequirement>,
}

impl Shard {
    /// Whether this shard can see an object that `other` cannot.
    pub fn sees_more_than(&self, other: &Self) -> bool {
        any_sample(&[self, other], |sample| {
            SelectedObjects::of(&self.limits(sample), sample)
                .has_object_outside(&SelectedObjects::of(&other.limits(sample), sample))
        })
    }

    /// Whether the two may make the same writes.
    pub fn has_permissions_of(&self, other: &Self) -> bool {
        !any_write([self, other], |_| true, |[own, others]| own != others)
    }

    /// Whether `new_owner` can come to own an object that this shard sees or may write, and that `kept` does not.
    pub fn gives_up_to(&self, kept: Option<&Self>, new_owner: &Self) -> bool {
        self.gives_up_divided_to(kept, new_owner) || self.gives_up_visible_to(kept, new_owner)
    }

    fn gives_up_divided_to(&self, kept: Option<&Self>, new_owner: &Self) -> bool {
        let shards: Vec<_> = [self, new_owner].into_iter().chain(kept).collect();
        any_sample(&shards, |sample| {
            let mut limits = new_owner.limits(sample);
            if limits.is_empty() && !new_owner.rules.limits.is_empty() {
                return false;
            }
            limits.extend(self.limits(sample));
            let both = SelectedObjects::of(&limits, sample);
            kept.map_or_else(
                || both.is_nonempty(),
                |kept| both.has_object_outside(&SelectedObjects::of(&kept.limits(sample), sample)),
            )
        })
    }

    /// As [`Self::gives_up_to`], for the objects that every shard sees, which still have an owner.
    fn gives_up_visible_to(&self, kept: Option<&Self>, new_owner: &Self) -> bool {
        let is_visible = |sample: &ObjectSample<'_>| {
            new_owner.class(&new_owner.view(sample.resource), sample.resource, sample.namespace)
                != ObjectClass::Divided
        };
        any_write([self, kept.unwrap_or(self), new_owner], is_visible, |[before, after, new_owners]| {
            before.is_granted() && !(kept.is_some() && after.is_granted()) && new_owners.is_exclusive()
        })
    }

    /// Whether the two require the same of every object's real labels.
    pub fn has_labels_of(&self, other: &Self) -> bool {
        !any_sample(&[self, other], |sample| !same_labels(&self.limits(sample), &other.limits(sample)))
    }

    /// Whether a write to the object `name` is this shard's to make. `None` if it is every shard's.
    pub fn owns(&self, write: &RequestInfo, name: &str) -> Option<bool> {
        let permission = self.permission(write, name);
        (permission != WritePermission::AnyShard).then_some(permission.is_granted())
    }

    /// Whether this shard may make a write that `next` must leave to another shard. A write does not show its object's
    /// labels, so if the two shards require different labels, every write counts.
    pub fn loses(&self, next: &Self, write: &RequestInfo, name: &str) -> bool {
        let sample = ObjectSample::of(write, name);
        let is_gone = next.owns(write, name).is_some_and(|owns| {
            !owns || next.has_label_limits() && !same_labels(&self.limits(&sample), &next.limits(&sample))
        });
        is_gone && self.owns(write, name) != Some(false)
    }

    /// The shard's own limits, and those of other shards that its ownership depends on.
    fn all_limits(&self) -> impl Iterator<Item = &CompiledLimit> {
        self.rules.limits.iter().chain(self.rules.claimed.iter().flatten())
    }

    fn has_label_limits(&self) -> bool {
        self.rules.limits.iter().any(|limit| !limit.on_labels.is_empty())
    }

    fn limits(&self, sample: &ObjectSample<'_>) -> Vec<&CompiledLimit> {
        let view = self.view(sample.resource);
        let applies = |limit: &&CompiledLimit| {
            view.limits_in(Some(sample.namespace)).any(|it| std::ptr::eq(it, *limit))
        };
        self.rules.limits.iter().chain([&self.rules.nothing]).filter(applies).collect()
    }
}

impl<'a> ObjectSample<'a> {
    fn of(write: &'a RequestInfo, name: &'a str) -> Self {
        let (namespace, key) = namespace_and_key(write, name);
        Self { resource: write, namespace, key }
    }
}

/// Whether `test` holds for the permissions that `shards` have for some one write, in a sample that `matters`.
fn any_write<const N: usize>(
    shards: [&Shard; N],
    matters: impl Fn(&ObjectSample<'_>) -> bool,
    test: impl Fn([WritePermission; N]) -> bool,
) -> bool {
    let others = other_keys(&shards);
    any_sample(&shards, |sample| {
        if !matters(sample) {
            return false;
        }
        let (views, named) =
            (shards.map(|shard| shard.view(sample.resource)), [NamespaceKeys::of(sample.key)]);
        let keys: &[NamespaceKeys<'_>] = if sample.key == OTHER { &others } else { &named };
        keys.iter().flat_map(|keys| WriteAction::ALL.map(|action| (*keys, action))).any(|(keys, action)| {
            test(std::array::from_fn(|index| {
                shards[index].permission_in(&views[index], sample.resource, sample.namespace, keys, action)
            }))
        })
    })
}

/// The keys of an [`OTHER`] name, once for each hash and each bucket that the limits of `shards` can tell apart.
fn other_keys(shards: &[&Shard]) -> Vec<NamespaceKeys<'static>> {
    let distinct = |count: u32, admits: fn(&CompiledLimit, u32) -> bool| {
        let mut seen = BTreeSet::new();
        let verdicts = |value| {
            shards.iter().flat_map(|shard| shard.all_limits()).map(|it| admits(it, value)).collect::<Vec<_>>()
        };
        Vec::from_iter((0..count).filter(|value| seen.insert(verdicts(*value))))
    };
    let hashes = distinct(HASHES, |limit, hash| limit.hashes & (1 << hash) != 0);
    let buckets = distinct(BUCKETS, |limit, bucket| limit.buckets.contains(bucket));
    let pairs = hashes.iter().flat_map(|&hash| buckets.iter().map(move |&bucket| (hash, bucket)));
    pairs.map(|(hash, bucket)| NamespaceKeys { namespace: OTHER, hash, bucket }).collect()
}

/// Whether `test` holds in any of the samples that `shards` can tell apart.
fn any_sample(shards: &[&Shard], test: impl Fn(&ObjectSample<'_>) -> bool) -> bool {
    let mut clusters = BTreeSet::new();
    for shard in shards {
        let keyed = shard.all_limits().flat_map(|it| &it.on_cluster).flat_map(|it| &it.values);
        let listed =
            shard.all_limits().map(|it| &it.clusters).chain(shard.rules.shared.iter().map(|it| &it.clusters));
        clusters.extend(keyed.chain(listed.flatten()).map(String::as_str).filter(|it| *it != ANY));
    }
    let other = (!clusters.is_empty()).then_some(OTHER);
    clusters.insert(HOME);
    clusters.into_iter().chain(other).any(|cluster| any_sample_in(cluster, shards, &test))
}

fn any_sample_in(cluster: &str, shards: &[&Shard], test: impl Fn(&ObjectSample<'_>) -> bool) -> bool {
    let mut groups = BTreeSet::from([OTHER]);
    let mut resources = BTreeSet::from([OTHER]);
    let mut names = BTreeSet::from([OTHER]);
    for shard in shards {
        let rules = &shard.rules;
        let targets =
            rules.limits.iter().map(|it| &it.targets).chain(rules.shared.iter().map(|it| &it.targets));
        for target in targets.flatten() {
            groups.insert(&target.group);
            resources.insert(&target.resource);
        }
        let limited = shard.all_limits().flat_map(|it| &it.on_namespace).flat_map(|it| &it.values);
        let shared = rules.shared.iter().flat_map(|it| &it.namespaces);
        names.extend(limited.chain(shared).chain([&rules.own_namespace]).map(String::as_str));
    }
    names.retain(|name| ![ANY, ""].contains(name));
    let mentioned = groups.iter().flat_map(|group| resources.iter().map(move |resource| (*group, *resource)));
    let special = ["namespaces", "secrets", "configmaps"].map(|resource| ("", resource));
    mentioned.filter(|(group, resource)| *group != ANY && *resource != ANY).chain(special).any(
        |(group, plural)| {
            let resource = &listing(group, plural).in_cluster(cluster);
            // A shard does not say whether a resource is cluster-scoped.
            let may_be_cluster_scoped = !special.contains(&(group, plural));
            names.iter().any(|key| {
                test(&ObjectSample { resource, namespace: key, key })
                    || may_be_cluster_scoped && test(&ObjectSample { resource, namespace: "", key })
            })
        },
    )
}

fn listing(group: &str, resource: &str) -> RequestInfo {
    RequestInfo { group: group.to_owned(), resource: resource.to_owned(), ..RequestInfo::to(Verb::List) }
}

impl<'a> SelectedObjects<'a> {
    fn of(limits: &[&'a CompiledLimit], sample: &ObjectSample<'_>) -> Self {
        let labels = limits.iter().flat_map(|limit| &limit.on_labels).collect();
        if sample.key != OTHER {
            let is_admitted = limits.iter().all(|limit| limit.admits(sample.key));
            return Self { is_admitted, hashes: u32::MAX, buckets: HashBucketSet::ALL, labels };
        }
        Self {
            is_admitted: limits.iter().flat_map(|limit| &limit.on_namespace).all(|it| it.holds(Some(OTHER))),
            hashes: limits.iter().fold(u32::MAX, |hashes, limit| hashes & limit.hashes),
            buckets: limits.iter().fold(HashBucketSet::ALL, |buckets, limit| buckets & limit.buckets),
            labels,
        }
    }

    fn is_nonempty(&self) -> bool {
        self.is_admitted
            && self.hashes != 0
            && self.buckets != !HashBucketSet::ALL
            && self.labels.iter().all(|requirement| self.allows(requirement, true))
    }

    /// Whether the set has an object that `other` lacks.
    fn has_object_outside(&self, other: &Self) -> bool {
        self.is_nonempty()
            && (!other.is_admitted
                || self.hashes & !other.hashes != 0
                || self.buckets & other.buckets != self.buckets
                || other.labels.iter().any(|requirement| self.allows(requirement, false)))
    }

    /// Whether the set's label requirements allow a value for which `requirement` has this `outcome`.
    fn allows(&self, requirement: &LabelRequirement, outcome: bool) -> bool {
        let own = || self.labels.iter().copied().filter(|it| it.key == requirement.key);
        let mentioned = own().chain([requirement]).flat_map(|it| &it.values).map(|it| Some(it.as_str()));
        let mut values = mentioned.chain([None, Some(OTHER)]);
        values.any(|value| requirement.holds(value) == outcome && own().all(|it| it.holds(value)))
    }
}

fn same_labels(one: &[&CompiledLimit], other: &[&CompiledLimit]) -> bool {
    let terms = |limits: &[&CompiledLimit]| -> BTreeSet<String> {
        limits.iter().flat_map(|limit| &limit.on_labels).map(ToString::to_string).collect()
    };
    terms(one) == terms(other)
}

//! Compares shards by what they mean, with no list of the cluster's namespaces or resources.
//!
//! A shard tells objects apart only by the resources and names that it mentions, by the hashes of other names and
//! of objects, and by labels. So a few [`samples`] stand for every object that exists or ever will.

mod samples;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use ctrlmesh_api::hash::ComputedKeys;
use ctrlmesh_wire::request::RequestInfo;
use ctrlmesh_wire::selector::LabelRequirement;

use self::samples::{OTHER, ObjectSample, any_sample};
use super::buckets::HashBucketSet;
use super::ownership::{ObjectClass, namespace_and_key};
use super::rules::CompiledLimit;
use super::{Shard, ShardView, WriteAction, WritePermission};

/// The objects of an [`ObjectSample`] that meet some limits.
struct SelectedObjects<'a> {
    /// Whether the sample's name meets the requirements on it.
    is_admitted: bool,
    /// The hashes that an [`OTHER`] name may have. It must also be in one of `buckets`.
    hashes: u32,
    buckets: HashBucketSet,
    object_buckets: HashBucketSet,
    labels: Vec<&'a LabelRequirement>,
}

impl Shard {
    /// Whether this shard can see an object that `other` cannot.
    pub fn sees_more_than(&self, other: &Self) -> bool {
        any_sample([self, other], |sample| {
            let [own, others] = sample.views.each_ref().map(|view| SelectedObjects::seen_in(&[view], sample));
            own.has_object_outside(&others)
        })
    }

    /// Whether the two may make the same writes.
    pub fn has_permissions_of(&self, other: &Self) -> bool {
        self.follows_controllers_as(other)
            && !any_sample([self, other], |sample| {
                any_write([self, other], sample, |[own, others]| own != others)
            })
    }

    /// Whether `new_owner` can come to own an object that this shard sees or may write, and that `kept` does not.
    pub fn gives_up_to(&self, kept: Option<&Self>, new_owner: &Self) -> bool {
        let kept = kept.filter(|kept| self.has_object_buckets_of(kept));
        // This spares the samples for most pairs of a root's children, of which there can be tens of thousands.
        if kept.is_some_and(|kept| self.divides_as(kept)) && self.has_no_hash_in_common_with(new_owner) {
            return false;
        }
        let shards = [self, kept.unwrap_or(self), new_owner];
        any_sample(shards, |sample| {
            let [before, after, new_owners] = sample.views;
            let is_divided =
                new_owner.class(new_owners, sample.resource, sample.namespace) == ObjectClass::Divided;
            let gives_up_divided = || {
                let mut both = SelectedObjects::seen_in(&[before, new_owners], sample);
                if !shards.iter().all(|it| it.has_object_buckets_of(new_owner)) {
                    both.object_buckets = SelectedObjects::seen_in(&[before], sample).object_buckets;
                }
                match kept {
                    Some(_) => both.has_object_outside(&SelectedObjects::seen_in(&[after], sample)),
                    None => both.is_nonempty(),
                }
            };
            // The objects that every shard sees still have an owner.
            let gives_up_visible = || {
                any_write(shards, sample, |[before, after, new_owners]| {
                    before.is_granted()
                        && !(kept.is_some() && after.is_granted())
                        && new_owners.is_exclusive()
                })
            };
            (is_divided || new_owner.rules.limits.is_empty()) && gives_up_divided()
                || !is_divided && gives_up_visible()
        })
    }

    /// Whether an object's bucket is the same for both, if both go by it. It depends on the resources that they name.
    fn has_object_buckets_of(&self, other: &Self) -> bool {
        self.rules
            .by_object
            .as_ref()
            .zip(other.rules.by_object.as_ref())
            .is_none_or(|(own, others)| own == others)
    }

    /// Whether the name that the agent finds for a write in one shard is the one that counts in the other.
    pub fn follows_controllers_as(&self, other: &Self) -> bool {
        let (own, others) = (&self.rules, &other.rules);
        own.by_object == others.by_object && (own.by_object.is_none() || own.shared == others.shared)
    }

    /// Whether the two differ only in what their limits require of an object. Then all that one has and the other
    /// lacks has met a limit of the first.
    fn divides_as(&self, other: &Self) -> bool {
        let is_alike = |(own, others): (&CompiledLimit, &CompiledLimit)| {
            (&own.targets, &own.clusters, &own.on_cluster)
                == (&others.targets, &others.clusters, &others.on_cluster)
                && own.has_computed_keys() == others.has_computed_keys()
        };
        let (own, others) = (&self.rules, &other.rules);
        own.limits.len() == others.limits.len()
            && own.limits.iter().zip(&others.limits).all(is_alike)
            && own.shared == others.shared
            && own.by_object == others.by_object
    }

    /// Whether no name can be both shards' own, going by hashes and buckets alone.
    fn has_no_hash_in_common_with(&self, other: &Self) -> bool {
        let reach = |shard: &Self| {
            let limits =
                Some(&shard.rules.limits).filter(|it| !it.is_empty() && shard.rules.claimed.is_none())?;
            let none = (0, !HashBucketSet::ALL, !HashBucketSet::ALL);
            Some(
                limits
                    .iter()
                    .fold(none, |all, it| (all.0 | it.hashes, all.1 | it.buckets, all.2 | it.object_buckets)),
            )
        };
        reach(self).zip(reach(other)).is_some_and(|(own, others)| {
            own.0 & others.0 == 0
                || (own.1 & others.1).first().is_none()
                || (own.2 & others.2).first().is_none() && self.has_object_buckets_of(other)
        })
    }

    /// Whether the two require the same of every object's real labels.
    pub fn has_labels_of(&self, other: &Self) -> bool {
        !any_sample([self, other], |sample| !same_labels(sample.views, sample.namespace))
    }

    /// Whether a write to the object `name` is this shard's to make. `None` if it is every shard's.
    pub fn owns(&self, write: &RequestInfo, name: &str) -> Option<bool> {
        let permission = self.permission(write, name);
        (permission != WritePermission::AnyShard).then_some(permission.is_granted())
    }

    /// Whether this shard may make a write that `next` must leave to another shard. A write does not show its object's
    /// labels, so if the two shards require different labels, every write counts. So it does if `name` may not be the one
    /// that counts in both.
    pub fn loses(&self, next: &Self, write: &RequestInfo, name: &str) -> bool {
        let (namespace, _) = namespace_and_key(write, name);
        let is_gone = next.owns(write, name).is_some_and(|owns| {
            !owns
                || !self.follows_controllers_as(next)
                || next.has_label_limits() && !same_labels(&[self.view(write), next.view(write)], namespace)
        });
        is_gone && self.owns(write, name) != Some(false)
    }

    fn has_label_limits(&self) -> bool {
        self.rules.limits.iter().any(|limit| !limit.on_labels.is_empty())
    }
}

/// Whether `test` holds for the permissions that `shards` have for some one write in `sample`.
fn any_write<const N: usize>(
    shards: [&Shard; N],
    sample: &ObjectSample<'_, N>,
    test: impl Fn([WritePermission; N]) -> bool,
) -> bool {
    let ObjectSample { resource, views, namespace, keys, .. } = sample;
    keys.iter().flat_map(|keys| WriteAction::ALL.map(|action| (*keys, action))).any(|(keys, action)| {
        test(std::array::from_fn(|index| {
            // The object may be in any bucket of a shard that works them out otherwise than those before it.
            let is_comparable = shards[..index].iter().all(|it| it.has_object_buckets_of(shards[index]));
            let keys = ComputedKeys { object_bucket: keys.object_bucket.filter(|_| is_comparable), ..keys };
            shards[index].permission_in(&views[index], resource, namespace, keys, action)
        }))
    })
}

impl<'a> SelectedObjects<'a> {
    /// The objects of `sample` that are in all of `views`.
    fn seen_in<const N: usize>(views: &[&'a ShardView], sample: &ObjectSample<'_, N>) -> Self {
        let limits = || views.iter().flat_map(|view| view.limits_in(Some(sample.namespace)));
        let labels = limits().flat_map(|limit| &limit.on_labels).collect();
        let object_buckets =
            limits().fold(HashBucketSet::ALL, |buckets, limit| buckets & limit.object_buckets);
        if sample.key != OTHER {
            let is_admitted = limits().all(|limit| limit.admits(sample.key));
            return Self {
                is_admitted,
                hashes: u32::MAX,
                buckets: HashBucketSet::ALL,
                object_buckets,
                labels,
            };
        }
        Self {
            is_admitted: limits().flat_map(|limit| &limit.on_namespace).all(|it| it.holds(Some(OTHER))),
            hashes: limits().fold(u32::MAX, |hashes, limit| hashes & limit.hashes),
            buckets: limits().fold(HashBucketSet::ALL, |buckets, limit| buckets & limit.buckets),
            object_buckets,
            labels,
        }
    }

    fn is_nonempty(&self) -> bool {
        self.is_admitted
            && self.hashes != 0
            && self.buckets != !HashBucketSet::ALL
            && self.object_buckets != !HashBucketSet::ALL
            && self.labels.iter().all(|requirement| self.allows(requirement, true))
    }

    /// Whether the set has an object that `other` lacks.
    fn has_object_outside(&self, other: &Self) -> bool {
        self.is_nonempty()
            && (!other.is_admitted
                || self.hashes & !other.hashes != 0
                || self.buckets & other.buckets != self.buckets
                || self.object_buckets & other.object_buckets != self.object_buckets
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

fn same_labels(views: &[ShardView; 2], namespace: &str) -> bool {
    let [one, other] = views.each_ref().map(|view| {
        let requirements = view.limits_in(Some(namespace)).flat_map(|limit| &limit.on_labels);
        requirements.map(ToString::to_string).collect::<BTreeSet<_>>()
    });
    one == other
}

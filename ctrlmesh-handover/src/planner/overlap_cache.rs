//! Cached comparisons between the shards of one namespace.

use std::cell::RefCell;
use std::rc::Rc;

use ctrlmesh_policy::shard::ShardTable;
use ctrlmesh_policy::sizes::MAX_LEASE_SHARD_BYTES;
use fnv::FnvHashMap;

use crate::shard_version::ShardVersion;

/// Compares shards and caches each result, because the same few comparisons are made for every pair of pods. Clones
/// share one cache.
#[derive(Clone, Debug)]
pub struct ShardOverlapCache(Rc<OverlapResults>);

/// The results that an [`ShardOverlapCache`] has computed so far.
#[derive(Debug)]
struct OverlapResults {
    namespace: String,
    known: RefCell<FnvHashMap<ShardComparison, bool>>,
}

/// The key of one cached result: which comparison, and the digests of its shards.
#[derive(Debug, PartialEq, Eq, Hash)]
enum ShardComparison {
    Same(u64, u64),
    SameLabels(u64, u64),
    GivesUp(u64, Option<u64>, u64),
    Fit(Vec<u64>),
}

impl ShardOverlapCache {
    /// An empty cache for the pods of `namespace`.
    pub fn new(namespace: &str) -> Self {
        Self(Rc::new(OverlapResults { namespace: namespace.to_owned(), known: RefCell::default() }))
    }

    /// Whether the two select the same objects and allow the same writes, however they are spelled.
    pub fn same(&self, one: &ShardVersion, other: &ShardVersion) -> bool {
        one == other
            || one.is_version_of(other)
                && self.cached(ShardComparison::Same(one.digest(), other.digest()), |namespace| {
                    let (one, other) = (one.shard(namespace), other.shard(namespace));
                    !one.sees_more_than(other) && !other.sees_more_than(one) && one.has_permissions_of(other)
                })
    }

    /// Whether a running pod can switch from one shard to the other. The lock must stay the same, because the operator
    /// could not follow it to another name. So must the label requirements and the way in which controllers are
    /// followed, because the agent could not tell which writes a change in them forbids.
    /// A change that leaves the operator's caches as they are needs no restart in
    /// either handover mode.
    pub(crate) fn can_switch(&self, from: &ShardVersion, to: &ShardVersion) -> bool {
        (to.is_live() || from.sees_as(to))
            && from.is_version_of(to)
            && self.cached(ShardComparison::SameLabels(from.digest(), to.digest()), |namespace| {
                let (from, to) = (from.shard(namespace), to.shard(namespace));
                from.has_labels_of(to) && from.follows_controllers_as(to)
            })
    }

    /// Whether a pod that goes from `held` to `next`, or to no shard, gives something up to a pod that holds
    /// `new_owner`.
    pub(crate) fn leaves_to(
        &self,
        held: &ShardVersion,
        next: Option<&ShardVersion>,
        new_owner: &ShardVersion,
    ) -> bool {
        if next == Some(held) || held.shares_lock(new_owner) {
            return false;
        }
        let kept = next.filter(|next| next.is_version_of(held));
        self.cached(
            ShardComparison::GivesUp(held.digest(), kept.map(ShardVersion::digest), new_owner.digest()),
            |namespace| {
                held.shard(namespace)
                    .gives_up_to(kept.map(|it| it.shard(namespace)), new_owner.shard(namespace))
            },
        )
    }

    /// Whether one Lease has room for all these versions of a shard.
    pub(crate) fn fit_in_a_lease(&self, versions: &[&ShardVersion]) -> bool {
        versions.iter().map(|it| it.json_size()).sum::<usize>() <= MAX_LEASE_SHARD_BYTES
            || self.cached(ShardComparison::Fit(versions.iter().map(|it| it.digest()).collect()), |_| {
                ShardTable::size_of(versions.iter().map(|it| serde_json::json!(it))) <= MAX_LEASE_SHARD_BYTES
            })
    }

    fn cached(&self, comparison: ShardComparison, compute: impl FnOnce(&str) -> bool) -> bool {
        *self.0.known.borrow_mut().entry(comparison).or_insert_with(|| compute(&self.0.namespace))
    }
}

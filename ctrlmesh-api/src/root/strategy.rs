//! Which hashes or buckets each of a root's shards gets. A change here would move users' namespaces.

use std::cmp::Reverse;
use std::ops::Range;

use ctrlmesh_wire::selector::{LabelRequirement, SelectorOperator};

use crate::hash::{BUCKETS, HASHES};
use crate::resource::{ShardingStrategy, ShardingUnit, keys};

impl ShardingStrategy {
    /// The most shards among which the strategy can divide namespaces with none left empty.
    pub fn max_shards(self) -> u32 {
        match self {
            Self::Modulo => HASHES,
            Self::Consistent => BUCKETS,
        }
    }

    /// What a namespace or an object must meet to be in each of `count` shards, which is 1 to [`Self::max_shards`].
    pub(super) fn shares(self, count: u32, by: ShardingUnit) -> Vec<LabelRequirement> {
        let bucket_key = if by == ShardingUnit::Object { keys::OBJECT_BUCKET } else { keys::BUCKET };
        match self {
            Self::Modulo => (0..count)
                .map(|index| {
                    LabelRequirement::new(keys::SHARD_HASH, SelectorOperator::In, hash_block(index, count))
                })
                .collect(),
            Self::Consistent => assign_buckets(count)
                .iter()
                .map(|it| LabelRequirement::new(bucket_key, SelectorOperator::In, it))
                .collect(),
        }
    }
}

/// The hashes of shard `index` of `count`: blocks of ceil(32 / count), or even ones if that left a shard none.
pub(super) fn hash_block(index: u32, count: u32) -> Range<u32> {
    let size = HASHES.div_ceil(count);
    if size * (count - 1) < HASHES {
        index * size..HASHES.min((index + 1) * size)
    } else {
        index * HASHES / count..(index + 1) * HASHES / count
    }
}

/// The buckets of each of `count` shards, in order. The first shard starts with all. Each further one takes
/// its even part, a bucket at a time: the highest of the first shard that has the most.
pub(super) fn assign_buckets(count: u32) -> Vec<Vec<u32>> {
    let mut shards = vec![Vec::from_iter(0..BUCKETS)];
    for number in 2..=count {
        let take = |_| shards.iter_mut().min_by_key(|it| Reverse(it.len()))?.pop();
        let mut taken: Vec<_> = (0..BUCKETS / number).filter_map(take).collect();
        taken.sort_unstable();
        shards.push(taken);
    }
    shards
}

//! Notices, in one agent, the ways in which sharding keeps an operator from finishing its work.
//!
//! The agent puts what it finds in its report and its metrics. The manager compares the reports of all shards, and
//! sets the conditions `Converging` and `ClusterScopedVisible`.

mod finding;
mod overwrites;
mod reads;
mod refusals;
#[cfg(test)]
mod tests;

use std::time::Instant;

use crate::shard::Shard;

pub use finding::{StuckReason, StuckWork};
pub use overwrites::{OverwriteTracker, WritePreview};
pub use reads::HiddenReads;
pub use refusals::RefusedWrites;

/// How many entries of each [`StuckReason`] go into a report.
pub const MAX_REPORTED: usize = 4;

/// What one agent remembers in order to notice stuck work. Each part is bounded in size.
#[derive(Debug, Default)]
pub struct StuckWorkTracker {
    /// The writes that the fence has refused.
    pub refusals: RefusedWrites,
    /// The writes to objects that other shards may write too.
    pub overwrites: OverwriteTracker,
    /// The objects that the operator needs, and that its shard hides.
    pub reads: HiddenReads,
}

impl StuckWorkTracker {
    /// What is stuck now, in a pod that holds `shard`.
    pub fn stuck(&self, shard: &Shard, now: Instant) -> Vec<StuckWork> {
        let lists = [
            self.refusals.stuck(shard, now),
            self.overwrites.stuck(now),
            self.reads.unwatched(shard),
            self.reads.cluster_scoped(shard),
        ];
        let shortened = lists.into_iter().flat_map(|mut list| {
            list.sort();
            // One example of each resource comes first, since each needs its own line in the policy.
            let is_first = |index: usize| index == 0 || list[index - 1].resource != list[index].resource;
            let mut ranked: Vec<_> = (0..list.len()).map(|index| (!is_first(index), index)).collect();
            ranked.sort_unstable();
            Vec::from_iter(ranked.into_iter().take(MAX_REPORTED).map(|(_, index)| list[index].clone()))
        });
        shortened.collect()
    }
}

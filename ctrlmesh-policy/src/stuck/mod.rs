//! Notices, in one agent, the ways in which sharding keeps an operator from finishing its work.
//!
//! The agent puts what it finds in its report and its metrics. The manager compares the reports of all shards, and
//! sets the conditions `Converging` and `ClusterScopedVisible`.

mod overwrites;
mod reads;
mod refusals;
#[cfg(test)]
mod tests;

use std::time::Instant;

use ctrlmesh_wire::request::{RequestInfo, Verb};
use serde::{Deserialize, Serialize};

use crate::shard::Shard;

pub use overwrites::{Overwrites, Preview};
pub use reads::HiddenReads;
pub use refusals::Refusals;

/// How many entries of each [`Reason`] go into a report.
pub const MOST_REPORTED: usize = 4;

/// All that one agent keeps for this. Each part is bounded.
#[derive(Debug, Default)]
pub struct Detector {
    /// The writes that the fence has refused.
    pub refusals: Refusals,
    /// The writes to objects that other shards may write too.
    pub overwrites: Overwrites,
    /// The objects that the operator needs, and that its shard hides.
    pub reads: HiddenReads,
}

/// One thing that is stuck.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stuck {
    /// What kind of trouble it is.
    pub reason: Reason,
    /// The object's API group.
    pub group: String,
    /// The object's resource.
    pub resource: String,
    /// What is wrong, with the object's name. It is the same in every shard that has this trouble.
    pub problem: String,
    /// What to change.
    pub advice: String,
}

/// A kind of trouble. Its name is a condition's reason, an Event's, and a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    /// The fence has refused the same write for a minute.
    WriteRefused,
    /// The operator keeps undoing what another writer does to a shared object. That is a fault of sharding only if
    /// another shard reports the same.
    Overwritten,
    /// The operator gets an object by name, and its watch of that resource leaves the object out.
    ReadNotWatched,
    /// A limit hides cluster-scoped objects, which objects in this shard may refer to.
    ClusterScopedHidden,
}

impl Reason {
    /// Its name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::WriteRefused => "WriteRefused",
            Self::Overwritten => "Overwritten",
            Self::ReadNotWatched => "ReadNotWatched",
            Self::ClusterScopedHidden => "ClusterScopedHidden",
        }
    }

    fn of(self, request: &RequestInfo, problem: String, advice: String) -> Stuck {
        Stuck {
            reason: self,
            group: request.group.clone(),
            resource: request.resource.clone(),
            problem,
            advice,
        }
    }
}

impl Detector {
    /// What is stuck now, in a pod that holds `shard`.
    pub fn stuck(&self, shard: &Shard, now: Instant) -> Vec<Stuck> {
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
            Vec::from_iter(ranked.into_iter().take(MOST_REPORTED).map(|(_, index)| list[index].clone()))
        });
        shortened.collect()
    }
}

/// A request for the object that `request` is about, whatever the verb, version and subresource.
fn object_of(request: &RequestInfo) -> RequestInfo {
    RequestInfo { verb: Verb::Get, version: String::new(), subresource: String::new(), ..request.clone() }
}

/// As in `configmaps "targets" in namespace "monitoring"`.
fn describe(request: &RequestInfo) -> String {
    object_of(request).to_string().trim_start_matches("get ").to_owned()
}

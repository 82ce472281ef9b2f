//! The manager's side of a handover: which orders each pod gets next, and which pods must be replaced.

mod blockers;
mod handover_planner;
mod orders;
mod overlap_cache;
mod pod_state;
mod progress;

pub use handover_planner::HandoverPlanner;
#[cfg(test)]
pub(crate) use handover_planner::PodChange;
pub use overlap_cache::ShardOverlapCache;
pub use pod_state::{DesiredShard, PodState};
pub use progress::followers_first;

//! The manager's side of a handover: which orders each pod gets next, and which pods must be replaced.

mod blockers;
mod handover_planner;
mod orders;
mod overlap_cache;
mod pod_state;
mod progress;

pub use handover_planner::Board;
#[cfg(test)]
pub(crate) use handover_planner::PodChange;
pub use overlap_cache::Atlas;
pub use pod_state::{Party, Target};
pub use progress::followers_first;

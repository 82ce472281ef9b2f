//! Takes a workload's new pod template to one shard after another, and back if it fails its checks.
//!
//! Three things do the work, and none edits the workload:
//!
//! - [`RolloutSnapshot::advance`] moves the root's `status.rollout`, which says what revision each shard has approved.
//! - The injector makes every new pod from that revision: see [`approved_for`].
//! - The manager deletes the pods that have another: see [`RolloutSnapshot::pods_to_replace`].

mod analysis;
mod approved;
mod command;
mod inputs;
mod machine;
mod metric;
mod pause;
mod pods;
mod prometheus;
mod rehearsal;
mod revisions;
mod snapshot;
#[cfg(test)]
mod tests;
mod traffic;
mod update;
mod waiting;

pub(super) use approved::admits;
pub use approved::{approved_for, depends_on_peers, governs};
pub use command::{ManualRolloutCommand, RolloutAction};
pub use inputs::{RolloutInputs, TemplateOrigin};
pub use pause::PauseChanges;
pub use pods::ShardProgress;
pub use prometheus::{PrometheusResult, query_path, read_answer};
pub use rehearsal::{REHEARSAL, conclude_rehearsal};
pub use revisions::stored_name;
pub use snapshot::RolloutSnapshot;
pub use update::{RolloutEvent, RolloutStatusUpdate};

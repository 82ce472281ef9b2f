//! Computes the status of each ctrlmesh resource from the agents' reports.

mod delivery;
mod levels;
mod lock_status;
mod open;
mod shard_status;
mod stuck;
mod webhook_shards;

pub use lock_status::LOCKS_PER_SHARD;
pub use open::newly_opened;
pub use stuck::{CLUSTER_SCOPED_VISIBLE, CONVERGING, newly_stuck};

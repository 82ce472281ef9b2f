//! Computes the status of each ctrlmesh resource from the agents' reports.

mod bucket_levels;
mod delivery;
mod locks;
mod open_breakers;
mod shard_status;
mod stuck;
mod webhook_shards;

pub use locks::LOCKS_PER_SHARD;
pub use open_breakers::newly_opened;
pub use stuck::{CLUSTER_SCOPED_VISIBLE, CONVERGING, newly_stuck};

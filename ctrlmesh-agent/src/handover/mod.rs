//! The agent's side of a handover: which shard the pod holds, which writes it must leave to another pod, and the
//! relists that follow a `Live` handover.
//!
//! [`ctrlmesh_handover`] makes the decisions. This module adds the clock, the files, and the requests that they
//! apply to.

mod fence;
pub mod relist;
mod shard;
#[cfg(test)]
mod tests;
mod write;

pub use self::fence::HandoverFence;
pub use self::shard::ShardHolder;
pub use self::write::{InFlightWrite, admit_write};

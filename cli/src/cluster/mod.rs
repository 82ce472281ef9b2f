//! Reaches a cluster as kubectl does, and reads the objects that the commands need.

pub mod breakers;
mod connect;
mod error;
mod listing;
mod snapshot;

pub use connect::{ConnectionArgs, NamespaceScopeArgs, flags_last};
pub use error::{readable_error, status_code};
pub use listing::{api, labelled, list, named};
pub use snapshot::snapshots;

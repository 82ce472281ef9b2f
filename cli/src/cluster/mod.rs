//! Reaches a cluster as kubectl does, and reads the objects that the commands need.

pub mod breakers;
mod connect;
mod listing;
mod poll;
mod proxy;
mod snapshot;

pub use connect::{ConnectionArgs, NamespaceScopeArgs, flags_last};
pub use ctrlmesh_plan_runner::{readable_error, status_code};
pub use listing::{PAGE_SIZE, api, get, labelled, list, named};
pub use poll::Poller;
pub use proxy::hide_no_proxy;
pub use snapshot::snapshots;

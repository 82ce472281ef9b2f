//! Runs a plan's shadows in a cluster: creates them, waits for them, reads their recordings, and removes them.
//!
//! The command line and the manager both do this. The decisions are in [`ctrlmesh_plan`]. Start at [`PlanRunner`].

pub mod admin_port;
mod error;
mod objects;
mod runner;
mod shadow;

pub use error::{is_unanswered, readable_error, status_code};
pub use runner::{PlanRunner, PlanSettings};

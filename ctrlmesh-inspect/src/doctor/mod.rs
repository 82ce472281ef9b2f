//! `ctrlmesh doctor`: finds the usual reasons why an operator is not sharded or guarded, each with its fix.
//!
//! The command line reads a [`ClusterSnapshot`], and [`diagnose()`] runs four groups of checks on it: `installation`,
//! `injection`, `policy` and `pods`.

mod agent_detection;
mod diagnose;
mod finding;
mod injection;
mod installation;
mod pods;
mod policy;
mod snapshot;

pub use agent_detection::has_agent;
pub use diagnose::diagnose;
pub use finding::{DoctorFinding, FindingCause};
pub use snapshot::{ClusterSnapshot, ExaminedNamespace, InstallationHealth, WebhookHealth, WorkloadTemplate};

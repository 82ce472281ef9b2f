//! Prepares a pod for ctrlmesh: redirects its apiserver connections to the agent, and makes its
//! clients trust the agent.
//!
//! Every function blocks, acts on the calling thread's network namespace, and keeps its state in
//! the [`PodDirectories`] that it is given. An error, formatted with `{:#}`, is one sentence for a person.

mod apiserver;
mod capability;
mod certificate;
mod cgroup;
mod file;
mod install;
mod network;
mod options;
mod original_destination;
mod policy_file;
mod probe;
mod redirect;
mod socket_table;
mod state;
mod trust;
mod volumes;
mod wait;

pub use crate::apiserver::{ApiserverAddress, resolve};
pub use crate::certificate::ServerCredentials;
pub use crate::cgroup::PodCgroup;
pub use crate::install::{install, install_from_node, status, uninstall};
pub use crate::options::{ExtraIntercepts, InstallOptions, PodDirectories};
pub use crate::original_destination::{dialled, expect_redirects};
pub use crate::policy_file::PolicyFile;
pub use crate::probe::PROBED_HOSTS;
pub use crate::volumes::InterceptVolumes;
pub use crate::wait::wait;

//! Injection: what is added to a pod so that it is meshed.
//!
//! A pod is handled as plain JSON and only ever added to, so fields that are newer than this release survive.
//! Each addition is made only if it is missing. So injecting twice changes nothing, and a container that
//! another webhook has added since is still taken in.

mod annotations;
mod apiserver_aliases;
mod apply;
mod containers;
mod copies;
mod error;
mod patch;
#[cfg(test)]
mod platform_tests;
mod pod_json;
mod revision;
mod service_mesh;
#[cfg(test)]
mod service_mesh_tests;
mod settings;
mod suitability;
#[cfg(test)]
mod tests;
mod undo;
pub(crate) mod volumes;

pub use apply::{InjectedPod, annotated, inject};
pub use error::InjectionError;
pub(crate) use pod_json::BACKEND_VARIABLE;
pub use pod_json::{AGENT_CONTAINER, INIT_CONTAINER, intercepts, is_requested, pod_in, wait_container};
pub use revision::{PodTemplate, RevisionChange};
pub use settings::{
    AgentMode, BackendChoice, InjectionInput, InjectionSettings, LogLevel, has_native_sidecars,
};
pub use undo::without_injection;
pub use volumes::{POD as POD_VOLUME, POLICY_KEY};

//! Learns from a pod's policy file whether it is a shadow, which decides how much of its traffic is redirected.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::makes_shadow;

/// A pod's policy file, with the labels and the namespace that select resources from it.
#[derive(Clone, Debug)]
pub struct PolicyFile {
    /// The path of the policy file.
    pub path: PathBuf,
    /// The file of the pod's labels, as the downward API writes them.
    pub labels: PathBuf,
    /// The pod's namespace.
    pub namespace: String,
}

impl PolicyFile {
    /// Whether the policy makes the pod a shadow. A file that cannot be read counts as no: the agent reports it, and
    /// starts no shadow that was not set up as one.
    pub(crate) fn makes_shadow(&self) -> bool {
        let warn = |error: &anyhow::Error| {
            tracing::warn!("cannot tell from {} whether this pod is a shadow: {error:#}", self.path.display())
        };
        self.read().inspect_err(warn).unwrap_or(false)
    }

    fn read(&self) -> Result<bool> {
        let resources = ctrlmesh_policy::load(&fs::read(&self.path)?)?;
        let labels = ctrlmesh_api::pod::parse_labels(&fs::read_to_string(&self.labels)?)?;
        let pod = PodIdentity { name: String::new(), namespace: self.namespace.clone(), labels };
        Ok(makes_shadow(resources.breakers_for(&pod)))
    }
}

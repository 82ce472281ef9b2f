//! Follows files on the operator's volumes, by polling: that treats an edit in place and kubelet's swap of a link alike.

use std::time::Duration;

use anyhow::Result;
use ctrlmesh_init::Volumes;
use ctrlmesh_pod::kubeconfig::Material;
use ctrlmesh_pod::volume_path::VolumePath;

pub const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The files that something was made from. If they were read across a swap, they have changed by the next look.
pub struct Watched {
    volumes: Volumes,
    seen: Vec<(VolumePath, Option<Vec<u8>>)>,
}

impl Watched {
    pub fn new(volumes: Volumes) -> Self {
        Self { volumes, seen: Vec::new() }
    }

    pub fn read(&mut self, at: &VolumePath) -> Result<Vec<u8>> {
        let content = self.volumes.read(at);
        self.seen.push((at.clone(), content.as_ref().ok().cloned()));
        content
    }

    /// The PEM that a kubeconfig holds or names.
    pub fn material(&mut self, material: &Material) -> Result<Vec<u8>> {
        match material {
            Material::Data(data) => Ok(data.clone()),
            Material::File(at) => self.read(at),
        }
    }

    /// Whether any differs from when it was read. If so, all are forgotten, to be read again.
    pub fn has_changed(&mut self) -> bool {
        let has_changed = self.seen.iter().any(|(at, content)| self.volumes.read(at).ok() != *content);
        if has_changed {
            self.seen.clear();
        }
        has_changed
    }
}

//! Reads the operator's own volumes. A container may have put anything there, and the reader may be a node's root.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use ctrlmesh_pod::installation::ApiserverEndpoint;
use ctrlmesh_pod::intercept::{COPIES_VOLUME, Intercepts, KubeconfigFile};
use ctrlmesh_pod::kubeconfig::{Kubeconfig, ServerAddress};
use ctrlmesh_pod::volume_path::VolumePath;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

/// The largest file that is read: four times what a Secret can hold.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// Where each volume that a pod's [`Intercepts`] name is, for this process.
#[derive(Clone, Debug, Default)]
pub struct InterceptVolumes(pub BTreeMap<String, PathBuf>);

impl InterceptVolumes {
    /// Returns the volumes of a container that mounts each one below `dir`, under its name.
    pub fn below(dir: &Path, intercepts: &Intercepts) -> Self {
        let names = intercepts.volumes().into_iter().chain([COPIES_VOLUME]);
        Self(names.map(|name| (name.to_owned(), dir.join(name))).collect())
    }

    /// Opens `path` on `volume`. No link can lead out of the volume, and no pipe can make this wait.
    pub fn open(&self, volume: &str, path: &str) -> Result<OwnedFd> {
        let root = self.0.get(volume).with_context(|| format!("the pod has no volume {volume}"))?;
        let root =
            File::open(root).with_context(|| format!("cannot open the volume at {}", root.display()))?;
        let how = OpenHow::new()
            .flags(OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)
            .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        let open = || openat2(&root, if path.is_empty() { "." } else { path }, how);
        // The kernel gives up if anything on the node is renamed while it follows a `..`.
        let opened = std::iter::repeat_with(open).take(8).find(|it| !matches!(it, Err(Errno::EAGAIN)));
        opened.unwrap_or(Err(Errno::EAGAIN)).map_err(|errno| match errno {
            Errno::EXDEV => anyhow!("it is a link that leads out of its volume"),
            Errno::EACCES => {
                anyhow!("the agent may not read it; give the pod an fsGroup, or the file the mode 0644")
            }
            Errno::ENOSYS => anyhow!("reading a pod's volumes safely takes Linux 5.6"),
            errno => anyhow!(errno.desc()),
        })
    }

    /// Reads a file of at most 4 MiB from a volume.
    pub fn read(&self, at: &VolumePath) -> Result<Vec<u8>> {
        let read = || {
            let (file, mut content) = (File::from(self.open(&at.volume, &at.path)?), Vec::new());
            ensure!(file.metadata()?.is_file(), "it is not a file");
            ensure!(
                file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)? as u64 <= MAX_FILE_BYTES,
                "it is over 4 MiB"
            );
            Ok(content)
        };
        read().with_context(|| format!("cannot read {at}"))
    }

    /// Reads a kubeconfig, for a pod whose own apiserver is `home` and is also called by `aliases`.
    pub fn kubeconfig(
        &self,
        file: &KubeconfigFile,
        home: &[ApiserverEndpoint],
        aliases: &BTreeSet<ServerAddress>,
    ) -> Result<Kubeconfig> {
        Kubeconfig::parse(&self.read(&file.at)?, file, home, aliases)
            .map_err(|why| anyhow!("cannot intercept the kubeconfig {}: {why}", file.at))
    }
}

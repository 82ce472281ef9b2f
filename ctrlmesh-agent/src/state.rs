//! The pod's state directory: what `ctrlmesh-init` left there, and what the agent must remember.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ctrlmesh_api::installation::{AGENT_UID, INSTALLATION_FILE, Installation};

#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The record of the redirect that this agent is the other end of.
    pub fn installation(&self) -> anyhow::Result<Installation> {
        let path = self.0.join(INSTALLATION_FILE);
        let record = self.read(INSTALLATION_FILE)?.with_context(|| {
            format!(
                "{} does not exist: run `ctrlmesh-init install` with this --state-dir first",
                path.display()
            )
        })?;
        let installation: Installation = serde_json::from_slice(&record)
            .with_context(|| format!("{} is damaged; run `ctrlmesh-init install` again", path.display()))?;
        ensure!(
            installation.version <= Installation::VERSION,
            "{} is from a newer ctrlmesh-init; use the agent of the same release",
            path.display()
        );
        Ok(installation)
    }

    /// The file's content, or `None` if there is no such file.
    pub fn read(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let path = self.0.join(name);
        match fs::read(&path) {
            Ok(content) => Ok(Some(content)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error)
                .context(format!("cannot read {}; run the agent as uid {AGENT_UID}", path.display())),
            Err(error) => Err(error).context(format!("cannot read {}", path.display())),
        }
    }

    /// Replaces a file, so that a crash at any moment leaves the old content or the new.
    pub fn write(&self, name: &str, content: &[u8]) -> anyhow::Result<()> {
        let (path, draft) = (self.0.join(name), self.0.join(format!("{name}.new")));
        let replace = || {
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(content)?;
            file.sync_data()?;
            fs::rename(&draft, &path)
        };
        replace().with_context(|| format!("cannot write {}", path.display()))
    }
}

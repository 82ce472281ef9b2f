//! The state directory: the agent's alone, and changed by one `ctrlmesh-init` at a time.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ctrlmesh_pod::installation::{AGENT_UID, INSTALLATION_FILE};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::capability::{self, CHOWN, DAC_OVERRIDE};
use crate::file::{replace, unless_missing};

const PRIVATE: u32 = 0o700;

/// An open state directory, locked until this is dropped.
pub struct LockedStateDir {
    path: PathBuf,
    handle: File,
}

impl LockedStateDir {
    /// Makes the directory if need be, and hands it to the agent.
    pub fn create(path: &Path) -> Result<Self> {
        let create = || {
            // CHOWN gives the directory away; DAC_OVERRIDE lets root back in, now and on a rerun.
            capability::require(&[CHOWN, DAC_OVERRIDE])?;
            fs::create_dir_all(path)?;
            let state = Self::lock(path)?;
            state.chown_to_agent()?;
            anyhow::Ok(state)
        };
        create().with_context(|| format!("cannot hand the state directory {} to the agent", path.display()))
    }

    /// Opens the directory, if there is one.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let state = Self::lock(path);
        let context = || format!("cannot open the state directory {}", path.display());
        if state.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            capability::require(&[DAC_OVERRIDE]).with_context(context)?;
        }
        unless_missing(state).with_context(context)
    }

    fn lock(path: &Path) -> io::Result<Self> {
        let handle = File::open(path)?;
        handle.lock()?;
        Ok(Self { path: path.to_owned(), handle })
    }

    fn chown_to_agent(&self) -> Result<()> {
        // A mistyped flag must not lock everyone else out of a directory such as /var/lib.
        if self.handle.metadata()?.uid() != AGENT_UID && !self.path_of(INSTALLATION_FILE).exists() {
            for entry in fs::read_dir(&self.path)? {
                let name = entry?.file_name();
                ensure!(name == "lost+found", "it holds {name:?}; give --state-dir an empty directory");
            }
        }
        if self.handle.metadata()?.mode() & 0o777 != PRIVATE {
            // Only the owner may change the mode, short of CAP_FOWNER.
            fchown(&self.handle, Some(nix::unistd::geteuid().as_raw()), None)?;
            self.handle.set_permissions(Permissions::from_mode(PRIVATE))?;
        }
        if self.handle.metadata()?.uid() != AGENT_UID {
            fchown(&self.handle, Some(AGENT_UID), Some(AGENT_UID))?;
        }
        Ok(())
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Reads a JSON record whose `version` field must be `version`.
    pub fn read<T: DeserializeOwned>(&self, name: &str, version: u32) -> Result<Option<T>> {
        #[derive(Deserialize)]
        struct VersionHeader {
            version: u32,
        }
        let Some(bytes) = self.read_bytes(name)? else { return Ok(None) };
        let decode = || {
            let found = serde_json::from_slice::<VersionHeader>(&bytes)?.version;
            ensure!(found == version, "it has format {found}, and this release reads {version}");
            Ok(Some(serde_json::from_slice(&bytes)?))
        };
        decode().with_context(|| format!("cannot use {} (recreate the pod)", self.path_of(name).display()))
    }

    pub fn write(&self, name: &str, record: &impl Serialize) -> Result<()> {
        self.write_bytes(name, format!("{}\n", serde_json::to_string_pretty(record)?).as_bytes())
    }

    pub fn read_bytes(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.path_of(name);
        unless_missing(fs::read(&path)).with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write_bytes(&self, name: &str, bytes: &[u8]) -> Result<()> {
        replace(&self.path_of(name), bytes, |file| fchown(file, Some(AGENT_UID), Some(AGENT_UID)))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path_of(name);
        unless_missing(fs::remove_file(&path))
            .with_context(|| format!("cannot remove {}", path.display()))?;
        Ok(())
    }
}

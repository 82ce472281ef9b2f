//! Fills the volume in which the operator finds its kubeconfigs and trusted authorities, with the agent's CAs in them.
//!
//! A pod can be made to have that volume writable, and the writer may be a node's root. So every step starts from an
//! open directory, and none follows a link.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ctrlmesh_init::InterceptVolumes;
use ctrlmesh_pod::intercept::{COPIES_VOLUME, VOLUMES_DIR};
use nix::libc::{O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK};

/// kubelet keeps its own files under such names, so no volume has one to show.
const DRAFT: &str = "..draft";

/// What takes the place of some files of a volume, by their paths. With `None`, the last copy stays.
pub type FileCopies = BTreeMap<String, Option<Vec<u8>>>;

pub struct CopyDirectory(OwnedFd);

impl CopyDirectory {
    /// The directory `name` of the volume for copies, which is made if need be.
    pub fn open(volumes: &InterceptVolumes, name: &str) -> Result<Self> {
        let root = Self(volumes.open(COPIES_VOLUME, "")?);
        root.child(name).with_context(|| format!("cannot write to the volume {COPIES_VOLUME}"))
    }

    /// Makes this directory show `dir` of `volume`: the `copies` as files, and all else as links to the real thing.
    pub fn cache(
        &self,
        volumes: &InterceptVolumes,
        volume: &str,
        dir: &Path,
        copies: &FileCopies,
    ) -> Result<()> {
        let real = Self(volumes.open(volume, &dir.to_string_lossy())?).names()?;
        for name in &real {
            let path = dir.join(name);
            match path.to_str().and_then(|path| copies.get(path)) {
                Some(Some(copy)) => self.write(name, copy)?,
                Some(None) => {
                    ensure!(self.names()?.contains(name), "{} has never been usable", path.display())
                }
                None if copies.keys().any(|it| Path::new(it).starts_with(&path)) => {
                    self.child(name)?.cache(volumes, volume, &path, copies)?;
                }
                None => self.link(name, &Path::new(VOLUMES_DIR).join(volume).join(path))?,
            }
        }
        for gone in self.names()?.difference(&real).map(|name| self.at(name)).filter(|it| it.is_symlink()) {
            fs::remove_file(gone)?;
        }
        Ok(())
    }

    /// Makes `name` a file that holds `content`, in one step, unless it is one already.
    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let (mut present, file) = (
            Vec::new(),
            File::options().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(self.at(name)),
        );
        if file.and_then(|it| it.take(content.len() as u64 + 1).read_to_end(&mut present)).is_ok()
            && present == content
        {
            return Ok(());
        }
        self.replace(name, |draft| {
            let mut file = File::create_new(draft)?;
            // The operator's uid is not known. Only the containers that had the original have this mounted.
            file.set_permissions(Permissions::from_mode(0o644))?;
            file.write_all(content)
        })
    }

    fn link(&self, name: &str, target: &Path) -> io::Result<()> {
        if fs::read_link(self.at(name)).is_ok_and(|present| present == target) {
            return Ok(());
        }
        self.replace(name, |draft| symlink(target, draft))
    }

    fn replace(&self, name: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let draft = self.at(DRAFT);
        // Left by a crash. If it is in the way, the next step says so.
        let _ = fs::remove_file(&draft);
        make(&draft)?;
        fs::rename(draft, self.at(name))
    }

    fn child(&self, name: &str) -> io::Result<Self> {
        let is_new = match fs::create_dir(self.at(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            made => made.map(|()| true)?,
        };
        let dir = File::options().read(true).custom_flags(O_DIRECTORY | O_NOFOLLOW).open(self.at(name))?;
        if is_new {
            dir.set_permissions(Permissions::from_mode(0o755))?;
        }
        Ok(Self(dir.into()))
    }

    fn names(&self) -> io::Result<BTreeSet<String>> {
        let names =
            fs::read_dir(self.at(""))?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.filter(|name| !name.as_ref().is_ok_and(|it| it.starts_with(".."))).collect()
    }

    fn at(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_planted_link_leads_no_write_out_of_the_volume() -> Result<()> {
        let [real, shadow, outside] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let volumes = InterceptVolumes(
            [("v", &real), (COPIES_VOLUME, &shadow)]
                .map(|(name, dir)| (name.into(), dir.path().into()))
                .into(),
        );
        fs::create_dir(real.path().join("east"))?;
        for file in ["east/config", "east/token", "other"] {
            fs::write(real.path().join(file), "real")?;
        }
        let copies = FileCopies::from([("east/config".to_owned(), Some(b"copy".to_vec()))]);
        let publish = || CopyDirectory::open(&volumes, "v")?.cache(&volumes, "v", "".as_ref(), &copies);
        let (east, victim) = (shadow.path().join("v/east"), outside.path().join("config"));
        fs::write(&victim, "untouched")?;

        fs::create_dir(shadow.path().join("v"))?;
        symlink(outside.path(), &east)?;
        assert!(publish().is_err());
        fs::remove_file(&east)?;
        fs::create_dir(&east)?;
        for name in ["config", DRAFT, "stale"] {
            symlink(&victim, east.join(name))?;
        }
        publish()?;

        assert_eq!(
            [fs::read_to_string(victim)?, fs::read_to_string(east.join("config"))?],
            ["untouched", "copy"]
        );
        assert_eq!(fs::read_link(east.join("token"))?, Path::new(VOLUMES_DIR).join("v/east/token"));
        assert!(!east.join("stale").is_symlink());
        Ok(())
    }
}

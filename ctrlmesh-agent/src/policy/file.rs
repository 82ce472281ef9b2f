//! Follows `--policy` and `--pod-labels`.
//!
//! They are polled, which treats an edit in place, a rename and a ConfigMap's symlink swap alike, on
//! any filesystem.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use ctrlmesh_api::pod::parse_labels;
use ctrlmesh_wire::manifest::MAX_FILE_BYTES;
use ctrlmesh_wire::selector::Labels;
use tracing::error;

use super::Store;

const POLL_INTERVAL: Duration = Duration::from_millis(400);

pub struct Source {
    policy: Option<Followed>,
    labels: Followed,
}

impl Source {
    /// Applies the policy file or, if that is broken, the last good policy. With neither, it fails.
    /// With no `policy`, only the labels are followed.
    pub fn start(store: &Store, policy: Option<PathBuf>, labels: PathBuf) -> anyhow::Result<Self> {
        let source = Self { policy: policy.map(Followed::new), labels: Followed::new(labels) };
        store.relabel(read_labels(&source.labels.path)?)?;
        if let Err(error) = source.apply_policy(store) {
            let Some(last_good) = store.last_good()? else { return Err(error) };
            store
                .apply(&last_good)
                .with_context(|| format!("{error:#}; and the last good policy fails too"))?;
            reject(&error);
        }
        Ok(source)
    }

    pub async fn follow(mut self, store: &Store) -> Infallible {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if self.labels.has_changed()
                && let Err(error) = read_labels(&self.labels.path).and_then(|labels| store.relabel(labels))
            {
                error!(error = format!("{error:#}"), "the pod's new labels are ignored");
            }
            if self.policy.as_mut().is_some_and(Followed::has_changed)
                && let Err(error) = self.apply_policy(store)
            {
                reject(&error);
            }
        }
    }

    fn apply_policy(&self, store: &Store) -> anyhow::Result<()> {
        let Some(Followed { path, .. }) = &self.policy else { return Ok(()) };
        let documents = read(path).with_context(|| format!("cannot read --policy {}", path.display()));
        let applied = documents.and_then(|it| store.apply(&it).with_context(|| path.display().to_string()));
        store.note_edit(applied.is_err(), applied.is_err().into());
        applied
    }
}

fn reject(error: &anyhow::Error) {
    error!(error = format!("{error:#}"), in_force = "the last good policy", "policy rejected");
}

pub fn read_labels(path: &Path) -> anyhow::Result<Labels> {
    let labels = || anyhow::Ok(parse_labels(&String::from_utf8(read(path)?)?)?);
    labels().with_context(|| format!("cannot read --pod-labels {}", path.display()))
}

/// Reads just enough of an oversized file for it to be rejected as such.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut content)?;
    Ok(content)
}

/// A file, and which version of it was last acted on.
struct Followed {
    path: PathBuf,
    handled: Option<Version>,
    last_seen: Option<Version>,
}

#[derive(Clone, Copy, PartialEq)]
struct Version {
    inode: (u64, u64),
    changed: (i64, i64),
    size: u64,
}

impl Followed {
    fn new(path: PathBuf) -> Self {
        let version = Version::of(&path);
        Self { path, handled: version, last_seen: version }
    }

    /// True once for each new version, when it has held still since the previous call. Half of a file
    /// that is being written can be a valid policy, with the rest of its rules gone.
    fn has_changed(&mut self) -> bool {
        let version = Version::of(&self.path);
        let settled = std::mem::replace(&mut self.last_seen, version) == version;
        settled && std::mem::replace(&mut self.handled, version) != version
    }
}

impl Version {
    fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self {
            inode: (file.dev(), file.ino()),
            changed: (file.ctime(), file.ctime_nsec()),
            size: file.size(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_acted_on_once_it_has_stopped_changing() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("policy.yaml");
        fs::write(&path, "old").unwrap();
        let mut followed = Followed::new(path.clone());
        assert!(!followed.has_changed());

        for partial in ["", "new,", "new, whole"] {
            fs::write(&path, partial).unwrap();
            assert!(!followed.has_changed(), "{partial:?} had only just been written");
        }
        assert!(followed.has_changed());
        assert!(!followed.has_changed());
    }
}

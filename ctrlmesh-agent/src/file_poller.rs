//! Notices when files change, by polling. That treats an edit in place, a rename and kubelet's swap of a link alike,
//! on any filesystem.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ctrlmesh_init::InterceptVolumes;
use ctrlmesh_pod::volume_path::VolumePath;
use tokio::time::sleep;

pub const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Follows the files that something was made from.
#[derive(Default)]
pub struct FilePoller(Vec<PolledFile>);

struct PolledFile {
    stat: Box<dyn Fn() -> Option<Metadata> + Send + Sync>,
    /// Its version just before it was read. If it was replaced meanwhile, the next poll sees a change.
    read: Option<FileVersion>,
    last_polled: Option<FileVersion>,
}

#[derive(Clone, Copy, PartialEq)]
struct FileVersion {
    inode: (u64, u64),
    changed: (i64, i64),
    size: u64,
}

impl FilePoller {
    /// Follows `path`, which must be read after this.
    pub fn follow(&mut self, path: &Path) {
        let path = path.to_owned();
        self.add(move || fs::metadata(&path).ok());
    }

    /// Reads and follows a file on one of the operator's volumes.
    pub fn read(&mut self, volumes: &InterceptVolumes, at: &VolumePath) -> Result<Vec<u8>> {
        let (own, path) = (volumes.clone(), at.clone());
        self.add(move || File::from(own.open(&path.volume, &path.path).ok()?).metadata().ok());
        volumes.read(at)
    }

    /// Whether a file has changed since it was read, and all have held still since the previous call. They are then
    /// forgotten, to be read again. Half of a file that is being written can be a valid policy that lacks some rules.
    pub fn has_changed(&mut self) -> bool {
        let mut is_settled = true;
        for file in &mut self.0 {
            let version = (file.stat)().map(FileVersion::from);
            is_settled &= std::mem::replace(&mut file.last_polled, version) == version;
        }
        let has_changed = is_settled && self.0.iter().any(|file| file.last_polled != file.read);
        if has_changed {
            self.0.clear();
        }
        has_changed
    }

    /// Resolves once [`Self::has_changed`].
    pub async fn changed(&mut self) {
        loop {
            sleep(POLL_INTERVAL).await;
            if self.has_changed() {
                return;
            }
        }
    }

    fn add(&mut self, stat: impl Fn() -> Option<Metadata> + Send + Sync + 'static) {
        let version = stat().map(FileVersion::from);
        self.0.push(PolledFile { stat: Box::new(stat), read: version, last_polled: version });
    }
}

impl From<Metadata> for FileVersion {
    fn from(file: Metadata) -> Self {
        Self {
            inode: (file.dev(), file.ino()),
            changed: (file.ctime(), file.ctime_nsec()),
            size: file.size(),
        }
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
        let mut poller = FilePoller::default();
        poller.follow(&path);
        assert!(!poller.has_changed());

        for partial in ["", "new,", "new, whole"] {
            fs::write(&path, partial).unwrap();
            assert!(!poller.has_changed(), "{partial:?} had only just been written");
        }
        assert!(poller.has_changed());
        poller.follow(&path);
        assert!(!poller.has_changed());
    }

    #[test]
    fn a_certificate_is_not_read_while_its_key_is_being_written() {
        let dir = tempfile::tempdir().unwrap();
        let volumes = InterceptVolumes([("tls".to_owned(), dir.path().to_owned())].into());
        let mut poller = FilePoller::default();
        for name in ["tls.crt", "tls.key"] {
            let at =
                VolumePath { volume: "tls".to_owned(), path: name.to_owned(), seen_at: Default::default() };
            assert!(poller.read(&volumes, &at).is_err());
        }
        for name in ["tls.crt", "tls.key"] {
            fs::write(dir.path().join(name), "new").unwrap();
            assert!(!poller.has_changed(), "{name} had only just been written");
        }
        assert!(poller.has_changed());
    }
}

//! The file in which a pod remembers the objects that it has been shown under `by: Object`.
//!
//! It is a file so that it outlasts the agent, and so that memory does not grow with a list. Nothing is synced: if the
//! node goes down, so do the operator's caches.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use ctrlmesh_policy::shard::{ShownEntry, ShownRow};
use parking_lot::Mutex;
use tracing::warn;

use crate::state::StateDir;

const FILE: &str = "shown-objects";

pub struct ShownObjects {
    path: PathBuf,
    state: Mutex<FileState>,
}

enum FileState {
    /// Most pods never need the file.
    Unopened,
    Open(File),
    /// Something may have been forgotten, so no object is known not to have been shown.
    Failed,
}

impl ShownObjects {
    pub fn new(state: &StateDir) -> Self {
        Self { path: state.path().join(FILE), state: Mutex::new(FileState::Unopened) }
    }

    /// Whether the pod gets an object: either it `is_seen` by the shard's rules, or it has been shown before.
    pub fn shows(&self, entry: ShownEntry, is_seen: bool, is_deleted: bool) -> bool {
        let mut state = self.state.lock();
        self.consult(&mut state, entry, is_seen, is_deleted).unwrap_or_else(|error| {
            let path = self.path.display();
            warn!(%error, %path, "cannot remember what the operator has seen, so it sees other shards' children too");
            *state = FileState::Failed;
            true
        })
    }

    fn consult(
        &self,
        state: &mut FileState,
        entry: ShownEntry,
        is_seen: bool,
        is_deleted: bool,
    ) -> io::Result<bool> {
        if let FileState::Unopened = state {
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&self.path)?;
            file.set_len(ShownEntry::FILE_BYTES)?;
            *state = FileState::Open(file);
        }
        let FileState::Open(file) = state else { return Ok(true) };
        let mut row: ShownRow = [0; _];
        file.read_exact_at(&mut row, entry.offset())?;
        let verdict = entry.decide(&row, is_seen, is_deleted);
        if let Some((offset, bytes)) = verdict.write {
            file.write_all_at(&bytes, offset)?;
        }
        Ok(verdict.is_shown)
    }
}

//! The file that keeps what the operator has lately created or paid for, across restarts of the agent.
//!
//! Losing it can only make deletes cost more, so trouble with it stops no request.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use ctrlmesh_policy::breaker::ObjectHistory;
use tracing::warn;

use crate::state::StateDir;

const NAME: &str = "breakers.history";
/// The file is written anew once it has grown to this, which is over twice what the history can hold.
const MAX_BYTES: usize = 4 << 20;

pub struct HistoryFile {
    dir: StateDir,
    file: Option<File>,
    length: usize,
    has_failed: bool,
}

impl HistoryFile {
    /// Opens the file, and returns what it holds.
    pub fn open(dir: StateDir) -> (Self, ObjectHistory) {
        let stored = dir.read(NAME).ok().flatten().unwrap_or_default();
        // A line that was cut short would run into the next one, so the first write replaces such a file.
        let length = if stored.last().is_none_or(|last| *last == b'\n') { stored.len() } else { MAX_BYTES };
        (Self { dir, file: None, length, has_failed: false }, ObjectHistory::decode(&stored))
    }

    /// Stores what has been added to `history`.
    pub fn save(&mut self, history: &mut ObjectHistory) {
        let lines = history.take_history_entries();
        if lines.is_empty() {
            return;
        }
        let saved = if self.length >= MAX_BYTES { self.replace(history) } else { self.append(&lines) };
        if let Err(error) = &saved {
            // An outdated file could let a restarted agent spend a payment twice.
            let _ = fs::remove_file(self.dir.path().join(NAME));
            (self.file, self.length) = (None, 0);
            if !self.has_failed {
                warn!(
                    error = format!("{error:#}"),
                    "cannot record what the operator has created; after a restart, deleting that will cost tokens"
                );
            }
        }
        self.has_failed = saved.is_err();
    }

    fn append(&mut self, lines: &[u8]) -> anyhow::Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => File::options().append(true).create(true).mode(0o600).open(self.dir.path().join(NAME))?,
        };
        self.length += lines.len();
        Ok(self.file.insert(file).write_all(lines)?)
    }

    fn replace(&mut self, history: &ObjectHistory) -> anyhow::Result<()> {
        let content = history.encode();
        (self.file, self.length) = (None, content.len().min(MAX_BYTES / 2));
        self.dir.write(NAME, &content)
    }
}

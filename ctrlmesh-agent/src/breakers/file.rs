//! The file that keeps bucket levels and breaker states across restarts of the agent.
//!
//! It is never allowed to fall behind. When it cannot be kept up to date it is emptied, which takes no
//! room on a disk: this agent goes on from memory, and the next finds the file damaged and fails closed.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ctrlmesh_api::resource::keys::RESET;
use ctrlmesh_policy::breaker::{BreakerStates, MachineBoot, StateFileLayout, StateFileRecord};
use tracing::{error, info};

use crate::state::StateDir;

const NAME: &str = "breakers.state";
const RETRY_AFTER: Duration = Duration::from_secs(2);

pub struct StateFile {
    dir: StateDir,
    condition: FileCondition,
}

enum FileCondition {
    /// There is no file, or none worth keeping.
    Unwritten,
    /// The file holds every charge so far.
    Current { file: File, layout: StateFileLayout },
    /// Writing failed `at` that time.
    Failed { at: Instant, is_emptied: bool },
}

impl StateFile {
    /// Opens the file, and returns what it holds.
    pub fn open(dir: StateDir) -> (Self, BreakerStates, Option<MachineBoot>) {
        let mut this = Self { dir, condition: FileCondition::Unwritten };
        let stored = this
            .dir
            .read(NAME)
            .and_then(|file| Ok(file.as_deref().map(BreakerStates::decode).transpose()?));
        match stored {
            Ok(None) => (this, BreakerStates::default(), None),
            Ok(Some((tracker, boot))) => {
                if let Ok(file) = File::options().write(true).open(this.path()) {
                    this.condition = FileCondition::Current { file, layout: tracker.layout() };
                }
                (this, tracker, Some(boot))
            }
            Err(damage) => {
                error!(
                    file = %this.path().display(),
                    damage = format!("{damage:#}"),
                    "the breakers' state file is damaged, so they start open and their buckets empty; \
                     to close them, put a new value in each CircuitBreaker's annotation {RESET}"
                );
                (this, BreakerStates::lost(), None)
            }
        }
    }

    /// Writes the whole state.
    pub fn save(&mut self, tracker: &BreakerStates, boot: MachineBoot) {
        let (content, layout) = (tracker.encode(boot), tracker.layout());
        // Writing in place needs no room on the disk, but is safe only while every record keeps its position.
        if let FileCondition::Current { file, layout: written } = &self.condition
            && *written == layout
            && file.write_all_at(&content, 0).is_ok()
        {
            return;
        }
        match self
            .dir
            .write(NAME, &content)
            .and_then(|()| Ok(File::options().write(true).open(self.path())?))
        {
            Ok(file) => {
                if matches!(self.condition, FileCondition::Failed { .. }) {
                    info!("the breakers' state is being recorded again");
                }
                self.condition = FileCondition::Current { file, layout };
            }
            Err(error) => self.give_up(&error),
        }
    }

    /// Writes the records that a charge changed. Returns false if a restart could undo that charge.
    pub fn record(
        &mut self,
        records: &[StateFileRecord],
        tracker: &BreakerStates,
        boot: MachineBoot,
    ) -> bool {
        match &self.condition {
            FileCondition::Current { file, .. } => {
                if let Err(error) = records.iter().try_for_each(|it| file.write_all_at(&it.bytes, it.offset))
                {
                    self.give_up(&error.into());
                }
            }
            FileCondition::Failed { at, .. } if at.elapsed() < RETRY_AFTER => {}
            FileCondition::Failed { .. } | FileCondition::Unwritten => self.save(tracker, boot),
        }
        matches!(
            self.condition,
            FileCondition::Current { .. } | FileCondition::Failed { is_emptied: true, .. }
        )
    }

    fn give_up(&mut self, error: &anyhow::Error) {
        let is_emptied =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(self.path()).is_ok();
        if !matches!(self.condition, FileCondition::Failed { is_emptied: was, .. } if was == is_emptied) {
            let meanwhile =
                if is_emptied { "a restart would open them" } else { "what they cover is refused" };
            error!(
                error = format!("{error:#}"),
                "cannot record the breakers' state; until it can, {meanwhile}"
            );
        }
        self.condition = FileCondition::Failed { at: Instant::now(), is_emptied };
    }

    fn path(&self) -> PathBuf {
        self.dir.path().join(NAME)
    }
}

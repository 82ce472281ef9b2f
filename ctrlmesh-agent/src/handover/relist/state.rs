//! Which informers of a pod must still relist: the tracker, with a clock, a file and a way to end watches.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Instant;

use anyhow::Context;
use ctrlmesh_handover::relist::StoredRelistState;
use ctrlmesh_policy::shard::HeldShard;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};
use tracing::{error, info};

use crate::state::StateDir;

/// In the state directory: the [`StoredRelistState`], or `null`.
const FILE: &str = "relists.json";

/// A watch ends when its sender is dropped.
pub type SharedRelistTracker = ctrlmesh_handover::relist::RelistTracker<oneshot::Sender<()>>;

/// The relists that a pod's informers have yet to make, and the watches that a handover must end.
pub struct RelistState {
    tracker: Mutex<SharedRelistTracker>,
    state: StateDir,
    report_changed: Arc<Notify>,
    // Copies of the tracker's state, so that a request that it does not concern takes no lock.
    tracks_lists: AtomicBool,
    is_relisting: AtomicBool,
    handovers: AtomicU32,
}

impl RelistState {
    /// Reads what the last agent stored. `has_started` says that there was one, which served the operator.
    /// `report_changed` is told when [`Self::awaited`] may have changed.
    pub fn open(
        state: StateDir,
        report_changed: Arc<Notify>,
        namespace: &str,
        has_started: bool,
    ) -> anyhow::Result<Arc<Self>> {
        let mut tracker = SharedRelistTracker::new(namespace, has_started, Instant::now());
        if let Some(stored) = state.read(FILE)?.filter(|stored| stored != b"null") {
            let record = StoredRelistState::decode(&stored).with_context(|| {
                format!(
                    "cannot tell from {} what the operator has cached; replace the pod",
                    state.path().join(FILE).display()
                )
            })?;
            tracker.resume(record, Instant::now());
        }
        Ok(Arc::new(Self {
            tracks_lists: tracker.tracks_lists().into(),
            is_relisting: tracker.is_relisting().into(),
            handovers: 0.into(),
            tracker: Mutex::new(tracker),
            state,
            report_changed,
        }))
    }

    /// Ends the watches that show other objects under `to`. No request may be decided by `to` before this,
    /// and none by `from` after it. On an error the pod must keep `from`.
    pub fn switch(&self, from: &HeldShard, to: &HeldShard) -> anyhow::Result<()> {
        let mut tracker = self.lock();
        let watches = tracker.switch(from, to, Instant::now()).len();
        self.handovers.fetch_add(1, Relaxed);
        info!(watches, "the shard changes: informers must relist");
        self.publish(&mut tracker)
    }

    /// The resources whose informers have yet to relist.
    pub fn awaited(&self) -> Vec<String> {
        self.with(|tracker, now| tracker.awaited(now))
    }

    /// How often the shard has changed under this process.
    pub fn handovers(&self) -> u32 {
        self.handovers.load(Relaxed)
    }

    pub fn tracks_lists(&self) -> bool {
        self.tracks_lists.load(Relaxed)
    }

    pub fn is_relisting(&self) -> bool {
        self.is_relisting.load(Relaxed)
    }

    /// Asks or tells the tracker something, as of now.
    pub fn with<T>(&self, act: impl FnOnce(&mut SharedRelistTracker, Instant) -> T) -> T {
        let (mut tracker, now) = (self.lock(), Instant::now());
        tracker.advance(now);
        let result = act(&mut tracker, now);
        if self.is_relisting() && !tracker.is_relisting() {
            info!("every informer has relisted");
        }
        if let Err(error) = self.publish(&mut tracker) {
            error!(error = format!("{error:#}"), "after a restart, informers may have to relist again");
        }
        result
    }

    /// Has the Lease renewed early, because an informer has shown whether it has relisted.
    pub fn announce(&self) {
        if self.is_relisting() {
            self.report_changed.notify_one();
        }
    }

    fn publish(&self, tracker: &mut SharedRelistTracker) -> anyhow::Result<()> {
        self.tracks_lists.store(tracker.tracks_lists(), Relaxed);
        self.is_relisting.store(tracker.is_relisting(), Relaxed);
        if tracker.take_unsaved() {
            self.state.write(FILE, &serde_json::to_vec(&tracker.to_stored())?)?;
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, SharedRelistTracker> {
        self.tracker.lock()
    }
}

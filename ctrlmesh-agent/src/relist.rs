//! What a pod's informers owe to its live handovers: the ledger, with a clock, a file and a way to end watches.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Context;
use ctrlmesh_handover::relist::Record;
use ctrlmesh_policy::shard::Held;
use tokio::sync::{Notify, oneshot};
use tracing::{error, info};

use crate::state::StateDir;

/// In the state directory: the [`Record`], or `null`.
const FILE: &str = "relists.json";

/// A watch ends when its sender is dropped.
pub type Ledger = ctrlmesh_handover::relist::Ledger<oneshot::Sender<()>>;

pub struct Relists {
    ledger: Mutex<Ledger>,
    state: StateDir,
    news: Arc<Notify>,
    // What the ledger last said, so that a request that it does not concern takes no lock.
    heeds_lists: AtomicBool,
    withholds: AtomicBool,
    handovers: AtomicU32,
}

impl Relists {
    /// Takes up where the last agent left off. `has_started` says that there was one, which served the operator.
    /// `news` is told when [`Self::awaited`] may have changed.
    pub fn open(
        state: StateDir,
        news: Arc<Notify>,
        namespace: &str,
        has_started: bool,
    ) -> anyhow::Result<Arc<Self>> {
        let mut ledger = Ledger::new(namespace, has_started, Instant::now());
        if let Some(stored) = state.read(FILE)?.filter(|stored| stored != b"null") {
            let record = Record::decode(&stored).with_context(|| {
                format!(
                    "cannot tell from {} what the operator has cached; replace the pod",
                    state.path().join(FILE).display()
                )
            })?;
            ledger.resume(record, Instant::now());
        }
        Ok(Arc::new(Self {
            heeds_lists: ledger.heeds_lists().into(),
            withholds: ledger.withholds().into(),
            handovers: 0.into(),
            ledger: Mutex::new(ledger),
            state,
            news,
        }))
    }

    /// Ends the watches that show other objects under `to`. No request may be decided by `to` before this,
    /// and none by `from` after it. On an error the pod must keep `from`.
    pub fn switch(&self, from: &Held, to: &Held) -> anyhow::Result<()> {
        let mut ledger = self.lock();
        let watches = ledger.switch(from, to, Instant::now()).len();
        self.handovers.fetch_add(1, Relaxed);
        info!(watches, "the shard changes: informers must relist");
        self.publish(&mut ledger)
    }

    /// The resources whose informers have yet to relist.
    pub fn awaited(&self) -> Vec<String> {
        self.with(|ledger, now| ledger.awaited(now))
    }

    /// How often the shard has changed under this process.
    pub fn handovers(&self) -> u32 {
        self.handovers.load(Relaxed)
    }

    pub fn heeds_lists(&self) -> bool {
        self.heeds_lists.load(Relaxed)
    }

    pub fn withholds(&self) -> bool {
        self.withholds.load(Relaxed)
    }

    /// Asks or tells the ledger something, as of now.
    pub fn with<T>(&self, act: impl FnOnce(&mut Ledger, Instant) -> T) -> T {
        let (mut ledger, now) = (self.lock(), Instant::now());
        ledger.advance(now);
        let result = act(&mut ledger, now);
        if self.withholds() && !ledger.withholds() {
            info!("every informer has relisted");
        }
        if let Err(error) = self.publish(&mut ledger) {
            error!(error = format!("{error:#}"), "after a restart, informers may have to relist again");
        }
        result
    }

    /// For when an informer has shown that it has relisted, or that it has not.
    pub fn announce(&self) {
        if self.withholds() {
            self.news.notify_one();
        }
    }

    fn publish(&self, ledger: &mut Ledger) -> anyhow::Result<()> {
        self.heeds_lists.store(ledger.heeds_lists(), Relaxed);
        self.withholds.store(ledger.withholds(), Relaxed);
        if ledger.take_unsaved() {
            self.state.write(FILE, &serde_json::to_vec(&ledger.record())?)?;
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

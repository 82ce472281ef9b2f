//! Holds a request until its charge is in the pod's Lease, where a pod that replaces this one will find it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tracing::warn;

/// After this wait a request is sent anyway, since a Lease that cannot be written must not stop the operator.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// How far the bucket levels in the Lease lag behind those in memory.
#[derive(Default)]
pub struct LeaseSync {
    /// How many urgent charges the Lease covers.
    covered: watch::Sender<u64>,
    /// Whether waiting for the Lease is of any use. It never is with a policy file.
    is_working: AtomicBool,
    wanted: Notify,
}

impl LeaseSync {
    /// Asks for a renewal, and returns once the Lease covers `due` urgent charges.
    pub async fn until_covered(&self, due: u64) {
        if !self.is_working.load(Relaxed) {
            return;
        }
        self.wanted.notify_one();
        let is_covered = async { self.covered.subscribe().wait_for(|covered| *covered >= due).await.is_ok() };
        if Box::pin(timeout(MAX_WAIT, is_covered)).await.is_err() && self.is_working.swap(false, Relaxed) {
            warn!("the Lease is not being renewed, so a pod that replaces this one may find fuller buckets");
        }
    }

    /// Resolves when a request waits for a renewal.
    pub async fn renewal_wanted(&self) {
        self.wanted.notified().await;
    }

    /// How many urgent charges the Lease covers.
    pub fn covered(&self) -> u64 {
        *self.covered.borrow()
    }

    /// Notes that a renewal which covers this many `urgent_charges` has been accepted.
    pub fn renewed(&self, urgent_charges: u64) {
        self.covered.send_replace(urgent_charges);
        self.is_working.store(true, Relaxed);
    }
}

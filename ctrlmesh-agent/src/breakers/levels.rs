//! Passes bucket levels between a pod's ledger and its Lease, and holds a request until its charge is there.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ctrlmesh_api::resource::{BucketLevel, CircuitBreaker};
use ctrlmesh_policy::breaker::LevelReport;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tracing::warn;

use super::Breakers;

/// After this wait a request is sent anyway, since a Lease that cannot be written must not stop the operator.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Reporting {
    /// How many urgent charges the Lease covers.
    covered: watch::Sender<u64>,
    /// Whether waiting for the Lease is of any use. It never is with a policy file.
    is_working: AtomicBool,
    wanted: Notify,
}

impl Breakers {
    /// Replaces the levels that the pod's predecessors have left, each with the name of its CircuitBreaker.
    pub fn inherit<'a>(&self, levels: impl IntoIterator<Item = (&'a str, &'a BucketLevel)>) {
        self.lock().ledger.inherit(levels);
    }

    pub fn set_leader(&self, is_leader: bool) {
        self.lock().ledger.set_leader(is_leader);
    }

    /// Take this before a request is charged, and give it to [`Self::until_reported`] afterwards.
    pub fn urgent_charges(&self) -> u64 {
        self.lock().ledger.urgent_charges()
    }

    /// Returns once the Lease covers the charges since `before`. That is at once, unless one of them was urgent.
    pub async fn until_reported(&self, before: u64) {
        let (Reporting { covered, is_working, wanted }, due) = (&self.reporting, self.urgent_charges());
        if due == before || !is_working.load(Relaxed) {
            return;
        }
        wanted.notify_one();
        let is_covered = async { covered.subscribe().wait_for(|covered| *covered >= due).await.is_ok() };
        if Box::pin(timeout(LONGEST_WAIT, is_covered)).await.is_err() && is_working.swap(false, Relaxed) {
            warn!("the Lease is not being renewed, so a pod that replaces this one may find fuller buckets");
        }
    }

    /// Completes when a request waits for a renewal.
    pub async fn report_wanted(&self) {
        self.reporting.wanted.notified().await;
    }

    /// Whether the Lease lacks an urgent charge.
    pub fn is_report_due(&self) -> bool {
        self.urgent_charges() > *self.reporting.covered.borrow()
    }

    /// The levels for a renewal of the Lease. Follow a successful one with [`Self::confirm_report`].
    pub fn begin_report(&self, resources: &[CircuitBreaker]) -> LevelReport {
        let inner = &mut *self.lock();
        inner.ledger.begin_report(resources, inner.clock.now())
    }

    pub fn confirm_report(&self, report: LevelReport) {
        self.reporting.covered.send_replace(report.urgent_charges);
        self.reporting.is_working.store(true, Relaxed);
        self.lock().ledger.confirm_report(report);
    }
}

//! Passes bucket levels between a pod's breakers and its Lease.

use ctrlmesh_api::resource::{BucketLevel, CircuitBreaker};
use ctrlmesh_policy::breaker::BucketLevelReport;

use super::store::BreakerStore;

impl BreakerStore {
    /// Replaces the levels that the pod's predecessors have left, each with the name of its CircuitBreaker.
    pub fn inherit<'a>(&self, levels: impl IntoIterator<Item = (&'a str, &'a BucketLevel)>) {
        self.lock().tracker.inherit(levels);
    }

    pub fn set_leader(&self, is_leader: bool) {
        self.lock().tracker.set_leader(is_leader);
    }

    /// Take this before a request is charged, and give it to [`Self::until_reported`] afterwards.
    pub fn urgent_charges(&self) -> u64 {
        self.lock().tracker.urgent_charges()
    }

    /// Returns once the Lease covers the charges since `before`. That is at once, unless one of them was urgent.
    pub async fn until_reported(&self, before: u64) {
        let due = self.urgent_charges();
        if due != before {
            self.lease_sync.until_covered(due).await;
        }
    }

    /// Completes when a request waits for a renewal.
    pub async fn report_wanted(&self) {
        self.lease_sync.renewal_wanted().await;
    }

    /// Whether the Lease lacks an urgent charge.
    pub fn is_report_due(&self) -> bool {
        self.urgent_charges() > self.lease_sync.covered()
    }

    /// The levels for a renewal of the Lease. Follow a successful one with [`Self::confirm_report`].
    pub fn begin_report(&self, resources: &[CircuitBreaker]) -> BucketLevelReport {
        let inner = &mut *self.lock();
        inner.tracker.begin_report(resources, inner.clock.now())
    }

    pub fn confirm_report(&self, report: BucketLevelReport) {
        self.lease_sync.renewed(report.urgent_charges);
        self.lock().tracker.confirm_report(report);
    }
}

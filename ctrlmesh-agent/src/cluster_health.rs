//! Whether each of a pod's clusters answers, and which version it runs, for the agent's report and metrics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ctrlmesh_handover::report::ClusterHealth;
use ctrlmesh_wire::cluster::{ClusterId, MAX_CLUSTERS};
use parking_lot::{Mutex, MutexGuard};

/// How long a version is taken to hold, unless the cluster goes away meanwhile.
const VERSION_LIFETIME: Duration = Duration::from_secs(300);
/// A reason goes into the agent's Lease, once for each cluster.
const MAX_REASON_BYTES: usize = 200;

/// The health of each cluster that a pod calls.
#[derive(Default)]
pub struct ClusterHealthTable(Mutex<BTreeMap<ClusterId, ClusterHealthEntry>>);

#[derive(Default)]
struct ClusterHealthEntry {
    unreachable: Option<String>,
    version: Option<String>,
    asked: Option<Instant>,
}

impl ClusterHealthTable {
    /// Notes that `cluster` has answered a request, and says whether to ask for its version.
    pub fn reached(&self, cluster: &ClusterId) -> bool {
        let is_due = self.with(cluster, |record| {
            record.unreachable = None;
            let is_due = record.asked.is_none_or(|at| at.elapsed() >= VERSION_LIFETIME);
            record.asked = record.asked.filter(|_| !is_due).or_else(|| Some(Instant::now()));
            is_due
        });
        is_due.unwrap_or(false)
    }

    /// Notes that a connection to `cluster` could be made.
    pub fn connected(&self, cluster: &ClusterId) {
        self.with(cluster, |record| record.unreachable = None);
    }

    pub fn missed(&self, cluster: &ClusterId, mut why: String) {
        why.truncate(why.floor_char_boundary(MAX_REASON_BYTES));
        self.with(cluster, |record| (record.unreachable, record.asked) = (Some(why), None));
    }

    pub fn is_missed(&self, cluster: &ClusterId) -> bool {
        self.lock().get(cluster).is_some_and(|record| record.unreachable.is_some())
    }

    pub fn runs(&self, cluster: &ClusterId, version: String) {
        self.with(cluster, |record| record.version = Some(version));
    }

    pub fn forget(&self, cluster: &ClusterId) {
        self.lock().remove(cluster);
    }

    pub fn all(&self) -> Vec<ClusterHealth> {
        let health = |(cluster, record): (&ClusterId, &ClusterHealthEntry)| ClusterHealth {
            name: cluster.name().to_owned(),
            unreachable: record.unreachable.clone(),
            version: record.version.clone(),
        };
        self.lock().iter().map(health).collect()
    }

    fn with<T>(&self, cluster: &ClusterId, act: impl FnOnce(&mut ClusterHealthEntry) -> T) -> Option<T> {
        let mut records = self.lock();
        if !records.contains_key(cluster) && records.len() < MAX_CLUSTERS {
            records.insert(cluster.to_owned(), ClusterHealthEntry::default());
        }
        records.get_mut(cluster).map(act)
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<ClusterId, ClusterHealthEntry>> {
        self.0.lock()
    }
}

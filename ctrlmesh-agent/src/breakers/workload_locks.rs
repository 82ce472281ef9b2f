//! Lets one write at a time work on a workload, so that each is charged for the replicas that the last one left.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use ctrlmesh_wire::request::RequestInfo;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

/// The lock on one workload, which is held until it is dropped.
pub type WorkloadLock = OwnedMutexGuard<()>;

/// A lock for each object that is being written.
#[derive(Default)]
pub struct WorkloadLocks(Mutex<HashMap<[String; 4], Weak<AsyncMutex<()>>>>);

impl WorkloadLocks {
    /// Waits for the earlier writes to the object of `request`.
    pub async fn take(&self, request: &RequestInfo) -> WorkloadLock {
        self.lock_of(request).lock_owned().await
    }

    fn lock_of(&self, request: &RequestInfo) -> Arc<AsyncMutex<()>> {
        let key = [request.cluster.stored(), &request.resource, &request.namespace, &request.name]
            .map(str::to_owned);
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(key, Arc::downgrade(&lock));
        lock
    }
}

//! What a pod's requests have shown to be stuck, shared by the pipeline, the report and the metrics.

use std::sync::Arc;
use std::time::Instant;

use ctrlmesh_policy::shard::Shard;
use ctrlmesh_policy::stuck::{StuckWork, StuckWorkTracker};
use parking_lot::{Mutex, MutexGuard};

#[derive(Clone, Default)]
pub struct StuckDetector(Arc<Mutex<StuckWorkTracker>>);

impl StuckDetector {
    pub fn lock(&self) -> MutexGuard<'_, StuckWorkTracker> {
        self.0.lock()
    }

    /// What is stuck now. Nothing is, in a pod that holds no shard.
    pub fn now(&self, shard: Option<&Shard>) -> Vec<StuckWork> {
        shard.map(|shard| self.lock().stuck(shard, Instant::now())).unwrap_or_default()
    }
}

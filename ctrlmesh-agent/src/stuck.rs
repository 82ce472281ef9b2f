//! What a pod's requests have shown to be stuck, shared by the pipeline, the report and the metrics.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use ctrlmesh_policy::shard::Shard;
use ctrlmesh_policy::stuck::{Detector, Stuck};

#[derive(Clone, Default)]
pub struct StuckDetector(Arc<Mutex<Detector>>);

impl StuckDetector {
    pub fn lock(&self) -> MutexGuard<'_, Detector> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What is stuck now. Nothing is, in a pod that holds no shard.
    pub fn now(&self, shard: Option<&Shard>) -> Vec<Stuck> {
        shard.map(|shard| self.lock().stuck(shard, Instant::now())).unwrap_or_default()
    }
}

//! What the operator has done with its leader locks, shared by its requests and its report.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ctrlmesh_handover::report::LeadershipTracker;

/// A pod's [`Leadership`].
#[derive(Default)]
pub struct SharedLeadership(Mutex<LeadershipTracker>);

impl SharedLeadership {
    pub fn lock(&self) -> MutexGuard<'_, LeadershipTracker> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

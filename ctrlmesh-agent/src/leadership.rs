//! What the operator has done with its leader locks, shared by its requests and its report.

use ctrlmesh_handover::report::LeadershipTracker;
use parking_lot::{Mutex, MutexGuard};

/// A pod's [`LeadershipTracker`].
#[derive(Default)]
pub struct SharedLeadership(Mutex<LeadershipTracker>);

impl SharedLeadership {
    pub fn lock(&self) -> MutexGuard<'_, LeadershipTracker> {
        self.0.lock()
    }
}

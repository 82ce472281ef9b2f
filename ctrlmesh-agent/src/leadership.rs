//! What the operator has done with its leader locks, shared by its requests and its report.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ctrlmesh_handover::report::Leadership;

/// A pod's [`Leadership`].
#[derive(Default)]
pub struct SharedLeadership(Mutex<Leadership>);

impl SharedLeadership {
    pub fn lock(&self) -> MutexGuard<'_, Leadership> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! What one step of a rollout's state machine gives the manager to write.

use ctrlmesh_api::resource::RolloutStatus;

/// A rollout's next status, and the Events to record once that is written.
#[derive(Debug)]
pub struct RolloutStatusUpdate {
    /// The next status. It equals the present one unless something has happened.
    pub status: RolloutStatus,
    /// The Events that say what has happened.
    pub events: Vec<RolloutEvent>,
}

/// A Kubernetes Event about a rollout, to be recorded on its root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RolloutEvent {
    /// The Event's reason.
    pub reason: &'static str,
    /// The Event's message.
    pub note: String,
    /// Whether the Event's type is `Warning`.
    pub is_warning: bool,
}

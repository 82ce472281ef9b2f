//! Whether the edits of a pod's policy have been applied, for its metrics.

use std::time::Instant;

/// When a pod's policy was last applied, and whether edits of it were rejected.
#[derive(Clone, Copy, Debug, Default)]
pub struct PolicyHealth {
    pub applied: Option<Instant>,
    /// Whether the policy in force is older than the latest edit.
    pub is_rejected: bool,
    pub rejections: u64,
}

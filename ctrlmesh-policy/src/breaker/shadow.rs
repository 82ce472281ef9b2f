//! Shadows: pods that were set up under `writes: DryRun`, and never write for real whatever becomes of the policy.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Guards;
use crate::lock::MOST_LOCKS;

/// What a shadow remembers of its CircuitBreakers, for when they have gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShadowRecord {
    /// Every `leaderElectionName` that it has been given. It goes on leading under its own copies of these.
    locks: BTreeSet<String>,
}

impl Guards {
    /// Makes these the guards of a shadow, and adds to its `record` what they know.
    pub fn keep_shadow(&mut self, record: &mut ShadowRecord) {
        let room = MOST_LOCKS.saturating_sub(record.locks.len());
        let new: Vec<_> = self.locks.difference(&record.locks).take(room).cloned().collect();
        record.locks.extend(new);
        self.locks.extend(record.locks.iter().cloned());
        self.dry_run_cause.get_or_insert_with(|| "this pod is a shadow until it is replaced".to_owned());
    }
}

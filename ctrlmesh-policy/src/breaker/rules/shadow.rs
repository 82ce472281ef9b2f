//! Shadows: pods that were set up under `writes: DryRun`, and never write for real whatever becomes of the policy.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::breaker_rules::BreakerRules;
use crate::lock::MAX_LOCKS;

/// The leader locks that a shadow remembers, for when its CircuitBreakers have been edited or deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShadowLocks {
    /// Every `leaderElectionName` that the shadow has been given. It goes on leading under its own renamed versions of
    /// these.
    locks: BTreeSet<String>,
}

impl BreakerRules {
    /// Makes every write a dry run, whatever the CircuitBreakers now say, and merges their locks with those in
    /// `record`.
    pub fn force_shadow(&mut self, record: &mut ShadowLocks) {
        let room = MAX_LOCKS.saturating_sub(record.locks.len());
        let new: Vec<_> = self.locks.difference(&record.locks).take(room).cloned().collect();
        record.locks.extend(new);
        self.locks.extend(record.locks.iter().cloned());
        self.dry_run_cause.get_or_insert_with(|| "this pod is a shadow until it is replaced".to_owned());
    }
}

//! A shadow keeps its dry runs and its locks for life, and a pod that should be one does not start as anything else.

use anyhow::Result;
use ctrlmesh_api::resource::keys;
use ctrlmesh_policy::breaker::{BreakerRules, ShadowLocks};

use crate::state::StateDir;

/// In the state directory: the [`ShadowLocks`] of a pod that has been found to be a shadow.
const FILE: &str = "shadow.json";

/// Whether a pod is a shadow, and what it must remember as one.
pub struct ShadowState {
    state: StateDir,
    /// Whether all of the pod's TCP was redirected when it was set up.
    redirects_all_ports: bool,
    record: Option<ShadowLocks>,
}

impl ShadowState {
    /// A damaged record loses only the names of locks, whose writes are then dry runs like any other.
    pub fn open(state: StateDir, is_set_up: bool) -> Result<Self> {
        let record = state.read(FILE)?.map(|stored| serde_json::from_slice(&stored).unwrap_or_default());
        Ok(Self { state, redirects_all_ports: is_set_up, record })
    }

    /// Makes `breaker_rules` those of a shadow if the pod is one. Returns why it must not start, if it must not.
    pub fn follow(&mut self, breaker_rules: &mut BreakerRules, has_started: bool) -> Result<Option<String>> {
        let starts_under_dry_run = !has_started && breaker_rules.dry_run_cause().is_some();
        if !self.redirects_all_ports && self.record.is_none() && !starts_under_dry_run {
            return Ok(None);
        }
        let mut record = self.record.clone().unwrap_or_default();
        breaker_rules.force_shadow(&mut record);
        if self.record.as_ref() != Some(&record) {
            self.state.write(FILE, &serde_json::to_vec(&record)?)?;
            self.record = Some(record);
        }
        Ok((!self.redirects_all_ports).then(|| {
            format!(
                "it came under writes: DryRun after it was set up, so its calls to other hosts would be real; \
                 replace the pod, and give it the annotation {}: \"true\" if this happens again",
                keys::SHADOW
            )
        }))
    }
}

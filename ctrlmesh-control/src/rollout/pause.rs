//! The CircuitBreaker that pauses a revision which has failed.
//!
//! It selects pods by their revision, so it holds for one that is only now starting, and for none that replaces them.

use std::time::Duration;

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{
    CircuitBreaker, CircuitBreakerSpec, RolloutPhase, RolloutStatus, ShardingConfig, WriteMode, keys,
};
use ctrlmesh_wire::selector::LabelSelector;
use kube::{Resource, ResourceExt};

use super::snapshot::RolloutSnapshot;
use crate::snapshot::{MANAGED_BY, NamespaceSnapshot};

/// How long a pod that does not confirm the pause holds up the rollback.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(10);

/// What must be done to the CircuitBreakers that pause a namespace's failed revisions.
#[derive(Debug, Default)]
pub struct PauseChanges {
    /// The pauses that are missing and, with their `resourceVersion`, those that someone has edited.
    pub write: Vec<CircuitBreaker>,
    /// The pauses whose rollback is over.
    pub remove: Vec<CircuitBreaker>,
}

impl NamespaceSnapshot {
    /// The changes that give each root a pause for exactly as long as its status says that it is rolling back.
    pub fn rollout_pauses(&self) -> PauseChanges {
        let wanted: Vec<_> = self.shards.iter().filter_map(|it| pause(&it.resource)).collect();
        let existing = || self.breakers.iter().map(|it| &it.resource);
        let write = wanted.iter().filter_map(|wanted| {
            let Some(found) = existing().find(|it| it.name_any() == wanted.name_any()) else {
                return Some(wanted.clone());
            };
            let mut restored = wanted.clone();
            restored.metadata.resource_version = found.resource_version();
            (found.spec != wanted.spec || found.is_disabled()).then_some(restored)
        });
        let spent = existing().filter(|it| {
            it.labels().contains_key(keys::ROLLOUT_OF)
                && wanted.iter().all(|pause| pause.name_any() != it.name_any())
        });
        PauseChanges { write: write.collect(), remove: spent.cloned().collect() }
    }
}

impl RolloutSnapshot<'_> {
    /// Whether any of `pods` can still write, and has not had long to learn that it must not.
    pub(super) fn pause_is_awaited(&self, pods: &[&MeshedPod], status: &RolloutStatus) -> bool {
        let name = pause(self.config).map(|it| it.name_any());
        let breaker = self.namespace.breakers.iter().find(|it| it.resource.metadata.name == name);
        let mut serving = pods
            .iter()
            .filter_map(|pod| self.namespace.fresh_report(pod).ok())
            .filter(|it| it.not_ready.is_none());
        self.elapsed(status.since.as_ref()) < CONFIRMATION_TIMEOUT
            && serving.any(|report| breaker.is_none_or(|it| !report.is_current(&it.resource)))
    }
}

/// The pause that `config` should have, if it is rolling back.
fn pause(config: &ShardingConfig) -> Option<CircuitBreaker> {
    let status = config.rollout_status().filter(|it| it.phase == RolloutPhase::RollingBack)?;
    let (root, revision) = (config.name_any(), status.new_revision.clone()?);
    let name = format!("rollout-{root}-{revision}");
    let selector =
        LabelSelector { match_labels: [(keys::REVISION.to_owned(), revision)].into(), ..Default::default() };
    let spec =
        CircuitBreakerSpec { selector: Some(selector), writes: WriteMode::Paused, ..Default::default() };
    let mut pause = CircuitBreaker::new(&name, spec);
    pause.metadata.namespace = config.namespace();
    pause.metadata.owner_references = config.controller_owner_ref(&()).map(|owner| vec![owner]);
    let labels = [MANAGED_BY, (keys::ROLLOUT_OF, root.as_str())];
    pause.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
    Some(pause)
}

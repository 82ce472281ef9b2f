//! One root's rollout at one moment. The other modules of `rollout` each add one decision to this type.

use std::time::Duration;

use ctrlmesh_api::resource::{RolloutSpec, RolloutStatus, RootSpec, ShardingConfig};
use ctrlmesh_api::root;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::inputs::RolloutInputs;
use crate::snapshot::NamespaceSnapshot;

/// One root's rollout at one moment: the root, its namespace and what has been read of its workload.
#[derive(Clone, Copy)]
pub struct RolloutSnapshot<'a> {
    pub(super) namespace: &'a NamespaceSnapshot,
    pub(super) config: &'a ShardingConfig,
    pub(super) root: &'a RootSpec,
    pub(super) settings: &'a RolloutSpec,
    pub(super) inputs: &'a RolloutInputs,
}

impl<'a> RolloutSnapshot<'a> {
    /// The rollout of `config`. `None` unless that is an active root with `spec.root.rollout`.
    pub fn new(
        namespace: &'a NamespaceSnapshot,
        config: &'a ShardingConfig,
        inputs: &'a RolloutInputs,
    ) -> Option<Self> {
        let root = root::active_root(config)?;
        Some(Self { namespace, config, root, settings: root.rollout.as_ref()?, inputs })
    }

    /// The root's stored `status.rollout`, unless it is about a workload that the root no longer targets.
    pub(super) fn stored_status(&self) -> Option<&'a RolloutStatus> {
        self.config.rollout_status().filter(|it| it.workload == self.root.target().to_string())
    }

    /// How long ago `since` was. It is zero if there is no such time.
    pub(super) fn elapsed(&self, since: Option<&Time>) -> Duration {
        let since = since.map_or(self.namespace.now, |time| time.0);
        Duration::try_from(self.namespace.now.duration_since(since)).unwrap_or_default()
    }

    /// Why no pod may be replaced, and no check passed, for a reason that is not the new revision's fault.
    pub(super) fn hold_reason(&self) -> Option<String> {
        if self.inputs.replicas == 0 {
            return Some(format!("{} has no replicas", self.root.target()));
        }
        self.inputs.is_handing_over.then(|| "a handover is under way".to_owned())
    }
}

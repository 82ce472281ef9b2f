//! Takes a workload's new pod template to one shard after another, and back if it fails its checks.
//!
//! Three things do the work, and none edits the workload:
//!
//! - [`Situation::advance`] moves the root's `status.rollout`, which says what revision each shard has approved.
//! - The injector makes every new pod from that revision: see [`approved_for`].
//! - The manager deletes the pods that have another: see [`Situation::pods_to_replace`].

mod analysis;
mod approved;
mod command;
mod fleet;
mod machine;
mod metric;
mod pause;
mod prometheus;
mod settings;
mod source;
#[cfg(test)]
mod tests;
mod traffic;

use std::time::Duration;

pub(super) use approved::admits;
pub use approved::{approved_for, depends_on_peers, dry_runs_shared, governs};
pub use command::{Command, Order};
pub use fleet::ShardProgress;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
pub use machine::{Advance, News};
pub use pause::PauseChanges;
pub use prometheus::{Answer, query_path, read_answer};
pub(crate) use settings::validate;
pub use source::{Origin, Source, stored_name};

use super::Namespace;
use crate::plan;
use crate::resource::{Rollout, RolloutPhase, RolloutStatus, Root, ShardingConfig};

/// One root's rollout at one moment.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    namespace: &'a Namespace,
    config: &'a ShardingConfig,
    root: &'a Root,
    settings: &'a Rollout,
    source: &'a Source,
}

impl<'a> Situation<'a> {
    /// `None` unless `config` is an active root that has a rollout.
    pub fn new(namespace: &'a Namespace, config: &'a ShardingConfig, source: &'a Source) -> Option<Self> {
        let root = plan::active_root(config)?;
        Some(Self { namespace, config, root, settings: root.rollout.as_ref()?, source })
    }

    /// The status on record, unless it is of a workload that the root no longer targets.
    fn recorded(&self) -> Option<&'a RolloutStatus> {
        self.config.rollout_status().filter(|it| it.workload == self.root.target().to_string())
    }

    fn elapsed(&self, since: Option<&Time>) -> Duration {
        let since = since.map_or(self.namespace.now, |time| time.0);
        Duration::try_from(self.namespace.now.duration_since(since)).unwrap_or_default()
    }

    /// Why no pod may be replaced, and no check passed, for a reason that is not the new revision's fault.
    fn hold(&self) -> Option<String> {
        if self.source.replicas == 0 {
            return Some(format!("{} has no replicas", self.root.target()));
        }
        self.source.is_handing_over.then(|| "a handover is under way".to_owned())
    }
}

impl ShardingConfig {
    /// Where its rollout stands, if it has one.
    pub fn rollout_status(&self) -> Option<&RolloutStatus> {
        self.status.as_ref()?.rollout.as_ref()
    }
}

impl RolloutStatus {
    /// The revision that `shard`'s pods should have.
    pub fn approved(&self, shard: &str) -> &str {
        let new = self.new_revision.as_deref().filter(|_| self.updated_shards.iter().any(|it| it == shard));
        new.unwrap_or(&self.stable_revision)
    }

    /// The shard whose turn it is.
    pub fn current_shard(&self) -> Option<&str> {
        self.updated_shards.last().map(String::as_str)
    }
}

impl RolloutPhase {
    /// Whether some shard has the new revision on trial.
    fn is_trial(self) -> bool {
        matches!(self, Self::Updating | Self::Analyzing | Self::AwaitingApproval)
    }
}

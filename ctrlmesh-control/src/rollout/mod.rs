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
mod source;
#[cfg(test)]
mod tests;
mod traffic;

use std::time::Duration;

use ctrlmesh_api::resource::{Rollout, RolloutStatus, Root, ShardingConfig};
use ctrlmesh_api::root;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::namespace::Namespace;

pub(super) use approved::admits;
pub use approved::{approved_for, depends_on_peers, dry_runs_shared, governs};
pub use command::{Command, Order};
pub use fleet::ShardProgress;
pub use machine::{Advance, News};
pub use pause::PauseChanges;
pub use prometheus::{Answer, query_path, read_answer};
pub use source::{Origin, Source, stored_name};

/// One root's rollout at one moment: the root, its namespace and what has been read of its workload.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    namespace: &'a Namespace,
    config: &'a ShardingConfig,
    root: &'a Root,
    settings: &'a Rollout,
    source: &'a Source,
}

impl<'a> Situation<'a> {
    /// The rollout of `config`. `None` unless that is an active root with `spec.root.rollout`.
    pub fn new(namespace: &'a Namespace, config: &'a ShardingConfig, source: &'a Source) -> Option<Self> {
        let root = root::active_root(config)?;
        Some(Self { namespace, config, root, settings: root.rollout.as_ref()?, source })
    }

    /// The root's stored `status.rollout`, unless it is about a workload that the root no longer targets.
    fn recorded(&self) -> Option<&'a RolloutStatus> {
        self.config.rollout_status().filter(|it| it.workload == self.root.target().to_string())
    }

    /// How long ago `since` was. It is zero if there is no such time.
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

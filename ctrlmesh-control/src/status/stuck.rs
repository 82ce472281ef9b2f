//! Combines the agents' reports of work that sharding keeps an operator from finishing into conditions.

use std::collections::{BTreeMap, BTreeSet};

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{ShardingConfig, ShardingConfigStatus, keys};
use ctrlmesh_policy::stuck::{MAX_REPORTED, StuckReason, StuckWork};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use super::LOCKS_PER_SHARD;
use crate::conditions::ConditionsBuilder;
use crate::snapshot::NamespaceSnapshot;

/// The condition that is false while sharding keeps the operator from finishing some of its work.
pub const CONVERGING: &str = "Converging";
/// The condition that is false while a limit hides cluster-scoped objects that other objects may refer to.
pub const CLUSTER_SCOPED_VISIBLE: &str = "ClusterScopedVisible";

/// How many problems a condition's message gives, and how many shards each names.
const MAX_NAMED: usize = 5;
/// A report comes from a pod and is not trusted, so its texts are cut to this many characters.
const MAX_TEXT_CHARS: usize = 700;

impl NamespaceSnapshot {
    /// What is stuck in any of `pods`: each problem's reason, and a message that names its shards and the fix.
    pub fn stuck_in(&self, pods: &[&MeshedPod]) -> Vec<(StuckReason, String)> {
        let mut shards = BTreeMap::<&StuckWork, (BTreeSet<&str>, bool)>::new();
        for pod in self.active_pods() {
            let Ok(report) = self.fresh_report(pod) else { continue };
            for stuck in report.stuck.iter().take(4 * MAX_REPORTED) {
                let (names, is_ours) = shards.entry(stuck).or_default();
                names.extend(report.shard.as_deref());
                *is_ours |= pods.iter().any(|it| it.uid == pod.uid);
            }
        }
        // If only one shard's writes are overwritten, the other writer is not a shard, and the same would happen
        // without sharding.
        shards.retain(|stuck, (names, is_ours)| {
            *is_ours && (stuck.reason != StuckReason::Overwritten || names.len() > 1)
        });
        shards.into_iter().map(|(stuck, (names, _))| (stuck.reason, message(stuck, &names))).collect()
    }

    /// Sets the conditions [`CONVERGING`] and [`CLUSTER_SCOPED_VISIBLE`] of the ShardingConfig that `pods` hold.
    pub(super) fn set_stuck_conditions(&self, pods: &[&MeshedPod], conditions: &mut ConditionsBuilder<'_>) {
        let (hidden, stuck) = self
            .stuck_in(pods)
            .into_iter()
            .partition(|(reason, _)| *reason == StuckReason::ClusterScopedHidden);
        let failure = |problems: Vec<(StuckReason, String)>| {
            let reason = problems.first()?.0.as_str();
            let more =
                (problems.len() > MAX_NAMED).then(|| format!("And {} more.", problems.len() - MAX_NAMED));
            let lines = problems.into_iter().take(MAX_NAMED).map(|(_, message)| message).chain(more);
            Some((reason, lines.collect::<Vec<_>>().join("\n")))
        };
        conditions.set(CONVERGING, failure(stuck));
        conditions.set(CLUSTER_SCOPED_VISIBLE, failure(hidden));
    }
}

fn message(stuck: &StuckWork, shards: &BTreeSet<&str>) -> String {
    let cut = |text: &str| text.chars().take(MAX_TEXT_CHARS).collect::<String>();
    let more = if shards.len() > MAX_NAMED {
        format!(" and {} more", shards.len() - MAX_NAMED)
    } else {
        String::new()
    };
    let names = shards.iter().take(MAX_NAMED).copied().collect::<Vec<_>>().join(", ");
    let plural = if shards.len() > 1 { "s" } else { "" };
    format!("In shard{plural} {}{more}, {}. {}.", cut(&names), cut(&stuck.problem), cut(&stuck.advice))
}

/// The false conditions in `status` about stuck work or contended locks that the stored status of `config` does not
/// have yet. A child has none, since its root reports the same.
pub fn newly_stuck<'a>(config: &ShardingConfig, status: &'a ShardingConfigStatus) -> Vec<&'a Condition> {
    let is_new = |new: &&Condition| {
        let mut stored = config.status.iter().flat_map(|it| &it.conditions);
        [CONVERGING, CLUSTER_SCOPED_VISIBLE, LOCKS_PER_SHARD].contains(&new.type_.as_str())
            && new.status == "False"
            && !stored.any(|old| old.type_ == new.type_ && old.message == new.message)
    };
    let is_child = config.labels().contains_key(keys::AUTO_SHARDING_ROOT);
    status.conditions.iter().filter(|_| !is_child).filter(is_new).collect()
}

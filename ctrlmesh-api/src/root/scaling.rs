//! When a root with `followReplicas` changes its number of shards.
//!
//! Scaling in cannot wait, because the pods have gone. So all the damping is in scaling out: the new pods wait without
//! a shard, and if the autoscaler takes them away again in that time, nothing has moved.

#[cfg(test)]
mod tests;

use std::time::Duration;

use ctrlmesh_wire::problem::FieldReporter;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use super::children::child_name;
use super::layout::{RootLayout, is_bounded};
use super::target::active_root;
use crate::hash::{BUCKETS, HASHES};
use crate::resource::{
    HandoverMode, MAX_REPLICAS, RootSpec, ScalingStatus, ShardingConfig, ShardingStrategy, ShardingUnit,
};

/// How long a scale-out waits. It doubles with each change in the last [`CHANGE_MEMORY`], up to [`MAX_DELAY`].
const MIN_DELAY: Duration = Duration::from_secs(10);
const MAX_DELAY: Duration = Duration::from_secs(5 * 60);
const CHANGE_MEMORY: Duration = Duration::from_secs(15 * 60);
/// So many changes bring the delay to [`MAX_DELAY`], and no more are stored.
const MAX_RECENT_CHANGES: usize = 5;
/// How long a scale-out waits for all of its pods, before it goes ahead with those that run.
const START_TIMEOUT: Duration = Duration::from_secs(2 * 60);

/// What the manager sees of a root's workload.
#[derive(Clone, Copy, Debug, Default)]
pub struct ObservedWorkload {
    /// Its `spec.replicas`, which a rolling update's surge does not change.
    pub replicas: u32,
    /// How many of its pods could take up a shard now.
    pub running: u32,
    /// Whether it creates a pod only once the one before is ready, as a StatefulSet does by default.
    pub starts_pods_in_order: bool,
    /// Whether any of its pods has yet to give up an earlier shard.
    pub is_handing_over: bool,
}

/// What `status.root.scaling` should be at `now`, which is in whole seconds. `None` unless `config` is an active root
/// with `followReplicas`.
pub fn advance(config: &ShardingConfig, workload: ObservedWorkload, now: Timestamp) -> Option<ScalingStatus> {
    let root = active_root(config).filter(|root| root.follows_replicas())?;
    let mut status = config.scaling_status().cloned().unwrap_or_default();
    let present = RootLayout::filled_by(root, status.replicas)?;
    let needs_handover =
        |replicas| RootLayout::filled_by(root, replicas).is_some_and(|it| present.needs_handover_to(it));

    // To or from zero there is no pod to hand over to or from.
    if status.replicas == 0 || workload.replicas == 0 || !needs_handover(workload.replicas) {
        status.replicas = workload.replicas;
    } else {
        let next = match workload.replicas < status.replicas {
            true => workload.replicas,
            false => {
                // The pods that a canary takes are replaced at once, whether or not the new shards have theirs.
                let keeps_canary =
                    RootLayout::filled_by(root, workload.replicas)?.canary_pods == present.canary_pods;
                let mode = if keeps_canary { config.spec.handover } else { HandoverMode::Restart };
                scaled_out(&mut status, mode, workload, now)
            }
        };
        if needs_handover(next) {
            status.recent_changes.push(Time(now));
            status.recent_changes.drain(..status.recent_changes.len().saturating_sub(MAX_RECENT_CHANGES));
        }
        status.replicas = next;
    }
    status.pending_since.take_if(|_| status.replicas == workload.replicas);
    Some(status)
}

/// The number of replicas to make shards for, while the workload has more. A pod that cannot start gets no shard,
/// because that shard's namespaces would have no writer.
fn scaled_out(
    status: &mut ScalingStatus,
    mode: HandoverMode,
    workload: ObservedWorkload,
    now: Timestamp,
) -> u32 {
    let waited = elapsed(status.pending_since.get_or_insert(Time(now)), now);
    if waited < status.scale_out_delay(now) || workload.is_handing_over || workload.running <= status.replicas
    {
        return status.replicas;
    }
    match (workload.running >= workload.replicas, workload.starts_pods_in_order, mode) {
        // A live handover itself takes no namespace away before each new shard has a pod.
        (true, ..) | (false, true, HandoverMode::Live) => workload.replicas,
        // The next pod is not created until this one has a shard.
        (false, true, HandoverMode::Restart) => workload.running,
        (false, false, _) if waited >= START_TIMEOUT => workload.running,
        (false, false, _) => status.replicas,
    }
}

/// Whether `shard` is or was one of the shards that follow the workload of `config`, and may have lost namespaces to
/// another by that at `since` or later.
pub fn has_moved_since(config: &ShardingConfig, shard: &str, since: Timestamp) -> bool {
    let (Some(root), Some(status)) = (active_root(config), config.scaling_status()) else { return false };
    // From no replicas, the shards change with no handover.
    (status.replicas == 0 || status.recent_changes.iter().any(|it| it.0.as_second() >= since.as_second()))
        && (1..=BUCKETS).any(|number| child_name(root, number) == shard)
}

impl ScalingStatus {
    /// For how long the workload must have had more replicas, before they get shards.
    pub fn scale_out_delay(&self, now: Timestamp) -> Duration {
        let recent = self.recent_changes.iter().filter(|it| elapsed(it, now) < CHANGE_MEMORY);
        recent.fold(MIN_DELAY, |delay, _| MAX_DELAY.min(delay * 2))
    }
}

fn elapsed(since: &Time, now: Timestamp) -> Duration {
    Duration::try_from(now.duration_since(since.0)).unwrap_or_default()
}

/// Reports what is wrong with the numbers of shards and replicas in `root`. `at` is the field `spec.root`.
pub fn validate(root: &RootSpec, at: &mut FieldReporter<'_>) {
    let Some(auto) = &root.auto else {
        if !root.disable {
            at.child("auto")
                .error("is required; write {followReplicas: true}, or {shardingSize: 1} for one shard");
        }
        return;
    };
    match (auto.sharding_size, auto.follow_replicas) {
        (None, false) => {
            return at.child("auto.shardingSize").error("is required, or else followReplicas: true");
        }
        (Some(_), true) => at.child("auto.shardingSize").warn("is overruled by followReplicas; remove it"),
        _ => {}
    }
    if !is_bounded(root) {
        at.error(format!(
            "use 1 to {HASHES} shards, of 1 to {MAX_REPLICAS} replicas each; auto.strategy: Consistent allows {BUCKETS} shards"
        ));
    }
    if auto.by == ShardingUnit::Object && auto.strategy() == ShardingStrategy::Modulo {
        at.child("auto.strategy").error("Modulo divides only namespaces; with by: Object, remove it");
    } else if auto.follow_replicas && auto.strategy() == ShardingStrategy::Modulo {
        at.child("auto.strategy").warn(
            "Modulo moves most namespaces whenever the workload is scaled; remove it, to get Consistent",
        );
    }
}

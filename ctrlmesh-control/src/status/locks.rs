//! The conditions of a ShardingConfig that say whether each shard has leader locks of its own.

use std::collections::BTreeSet;

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_handover::report::UnlistedLock;
use ctrlmesh_policy::lock::MAX_LOCKS;

use crate::conditions::{ConditionFailure, ConditionsBuilder};
use crate::snapshot::NamespaceSnapshot;

/// The condition that is false while a shard waits for a lock that another shard's pod holds.
pub const LOCKS_PER_SHARD: &str = "LocksPerShard";

/// How many locks a message lists. An Event's note is limited to a kilobyte.
const MAX_LISTED: usize = 5;

/// A pod that cannot lead, because a pod of another shard has the lock.
struct LockConflict<'a> {
    lock: &'a UnlistedLock,
    /// The name and the shard of the pod that waits.
    waiter: (&'a str, &'a str),
    /// The name and the shard of the pod that holds the lock.
    holder: (&'a str, &'a str),
}

impl NamespaceSnapshot {
    /// Sets the conditions `LockRequested` and `LocksPerShard` of `config`, from the reports of its `pods`.
    pub(super) fn set_lock_conditions(
        &self,
        config: &ShardingConfig,
        pods: &[&MeshedPod],
        conditions: &mut ConditionsBuilder<'_>,
    ) {
        let reports = pods.iter().filter_map(|pod| self.report(pod));
        let holders: Vec<_> = reports.filter(|report| report.shard.is_some()).collect();
        if holders.is_empty() {
            return;
        }
        let specs = config.spec.locks();
        if !specs.is_empty() {
            let mut asked = holders.iter().flat_map(|report| &report.locks);
            let is_asked = asked.any(|used| specs.iter().any(|spec| spec.matches(&used.name)));
            let names: Vec<_> = specs.iter().take(MAX_LISTED).map(|it| format!("{:?}", it.name)).collect();
            let never = format!(
                "no pod has asked for the lock {} so far; if the operator calls its lock something else, all shards \
                 share one leader: correct spec.controller.leaderElectionName or spec.controller.locks",
                names.join(" or ")
            );
            conditions.set("LockRequested", (!is_asked).then_some(("NeverRequested", never)));
        }
        conditions.set(LOCKS_PER_SHARD, self.lock_contention(pods));
    }

    /// If one of `pods` waits for a lock that a pod of another shard holds, a reason and a message that says what to
    /// add to the policy.
    pub fn lock_contention(&self, pods: &[&MeshedPod]) -> Option<ConditionFailure> {
        let conflicts: Vec<_> = pods.iter().flat_map(|pod| self.conflicts(pod)).collect();
        let LockConflict { lock, waiter, holder } = conflicts.first()?;
        let entries: BTreeSet<_> = conflicts.iter().map(|it| entry(it.lock)).collect();
        let listed: Vec<_> = entries.iter().take(MAX_LISTED).map(String::as_str).collect();
        let mut message = format!(
            "pod {} of shard {} waits for the lock {:?}, which pod {} of shard {} holds; for each shard to have its \
             own, add to spec.controller of the root or of each shard: locks: [{}]",
            waiter.0,
            waiter.1,
            lock.name,
            holder.0,
            holder.1,
            listed.join(", ")
        );
        if entries.len() > MAX_LISTED {
            message += &format!(". There are {} more; a name may end in \"*\"", entries.len() - MAX_LISTED);
        }
        Some(("LockHeldByAnotherShard", message))
    }

    fn conflicts<'a>(&'a self, pod: &'a MeshedPod) -> Vec<LockConflict<'a>> {
        let waits = self.unlisted_locks(pod).filter(|(_, lock)| lock.waits);
        let conflicts = waits.filter_map(|(waiter, lock)| {
            let mut others = self.active_pods().flat_map(|other| self.unlisted_locks(other));
            let (holder, _) =
                others.find(|(holder, it)| holder.1 != waiter.1 && it.holds && it.is_same_object(lock))?;
            Some(LockConflict { lock, waiter, holder })
        });
        conflicts.collect()
    }

    /// The locks that `pod` uses and the policy does not list, each with the names of the pod and of its shard.
    fn unlisted_locks<'a>(
        &'a self,
        pod: &'a MeshedPod,
    ) -> impl Iterator<Item = ((&'a str, &'a str), &'a UnlistedLock)> {
        let report = self.fresh_report(pod).ok();
        let sharded = report.and_then(|it| Some((it.shard.as_deref()?, &it.unlisted_locks)));
        sharded.into_iter().flat_map(move |(shard, locks)| {
            locks.iter().take(MAX_LOCKS).map(move |lock| ((pod.name(), shard), lock))
        })
    }
}

/// The lock as an entry of `controller.locks`, in YAML.
fn entry(UnlistedLock { namespace, resource, name, .. }: &UnlistedLock) -> String {
    let namespace = if namespace.is_empty() { String::new() } else { format!(" namespace: {namespace:?},") };
    format!("{{name: {name:?},{namespace} resource: {resource}}}")
}

//! The compiled policy that requests are decided by.

use std::sync::Arc;

use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::root::dry_runs_shared;
use ctrlmesh_policy::CompiledPolicy;
use ctrlmesh_policy::breaker::BreakerRules;
use ctrlmesh_policy::fault::FaultRules;
use ctrlmesh_policy::lock::LeaderLocks;
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_policy::shard::{HeldShard, Shard};
use ctrlmesh_policy::webhook::WebhookRoutes;

/// The policy that a request is decided by. An edit replaces all of it, so a stage never sees half of one.
pub struct ActivePolicy {
    /// The pod that it was compiled for.
    pub pod: PodIdentity,
    pub shard: Option<Shard>,
    pub breaker_rules: BreakerRules,
    pub faults: FaultRules,
    /// The leader locks that the pod's shard and its CircuitBreakers name.
    pub locks: Arc<LeaderLocks>,
    /// Whether the pod is a canary whose writes to objects that every shard sees are dry runs.
    pub dry_runs_shared: bool,
    /// Whether the pod is a plan's shadow, which really writes nothing, not even a lock of its own.
    pub is_planning: bool,
    /// The pods that answer calls to the operator's webhook, if its ShardingConfig has one.
    pub routes: Option<WebhookRoutes>,
}

impl ActivePolicy {
    /// Joins `policy`, which was compiled for `pod` from `resources`, to the shard that the pod holds.
    pub fn new(
        pod: &PodIdentity,
        resources: &PolicyResources,
        policy: CompiledPolicy,
        held: &HeldShard,
        is_planning: bool,
    ) -> Self {
        let CompiledPolicy { breakers: breaker_rules, faults, labelled, .. } = policy;
        let shard = held.shard(&pod.namespace).map(|it| it.relying_on(labelled));
        let of_shard =
            shard.as_ref().map_or_else(|| LeaderLocks::none(&pod.namespace), |it| it.locks().clone());
        // A plan is not told the name of a peering object, and must not pause for the real operator.
        let of_shard = if is_planning { of_shard.with_all_peerings() } else { of_shard };
        let is_canary = |shard| resources.shards.iter().any(|root| dry_runs_shared(root, pod, shard));
        Self {
            pod: pod.clone(),
            locks: Arc::new(breaker_rules.locks(of_shard)),
            dry_runs_shared: held.name().is_some_and(is_canary),
            routes: held.name().and_then(|shard| WebhookRoutes::of(resources, pod, shard)),
            is_planning,
            shard,
            breaker_rules,
            faults,
        }
    }
}

//! The compiled policy that requests are decided by.

use std::sync::Arc;

use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::root::dry_runs_shared;
use ctrlmesh_policy::Policy;
use ctrlmesh_policy::breaker::Guards;
use ctrlmesh_policy::fault::Faults;
use ctrlmesh_policy::lock::Locks;
use ctrlmesh_policy::resources::Resources;
use ctrlmesh_policy::shard::{Held, Shard};
use ctrlmesh_policy::webhook::Routes;

/// The policy that a request is decided by. An edit replaces all of it, so a stage never sees half of one.
pub struct InForce {
    /// The pod that it was compiled for.
    pub pod: PodIdentity,
    pub shard: Option<Shard>,
    pub guards: Guards,
    pub faults: Faults,
    /// The leader locks that the pod's shard and its CircuitBreakers name.
    pub locks: Arc<Locks>,
    /// Whether the pod is a canary whose writes to objects that every shard sees are dry runs.
    pub dry_runs_shared: bool,
    /// The pods that answer calls to the operator's webhook, if its ShardingConfig has one.
    pub routes: Option<Routes>,
}

impl InForce {
    /// Joins `policy`, which was compiled for `pod` from `resources`, to the shard that the pod holds.
    pub fn new(pod: &PodIdentity, resources: &Resources, policy: Policy, held: &Held) -> Self {
        let Policy { guards, faults, labelled, .. } = policy;
        let shard = held.shard(&pod.namespace).map(|it| it.relying_on(labelled));
        let of_shard = shard.as_ref().map_or_else(|| Locks::none(&pod.namespace), |it| it.locks().clone());
        let is_canary = |shard| resources.shards.iter().any(|root| dry_runs_shared(root, pod, shard));
        Self {
            pod: pod.clone(),
            locks: Arc::new(guards.locks(of_shard)),
            dry_runs_shared: held.name().is_some_and(is_canary),
            routes: held.name().and_then(|shard| Routes::of(resources, pod, shard)),
            shard,
            guards,
            faults,
        }
    }
}

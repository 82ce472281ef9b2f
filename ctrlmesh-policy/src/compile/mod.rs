//! Compiles resources into what one pod must enforce.
//!
//! [`crate::load()`] reads a file into [`Resources`], [`Resources::validate`] checks them, and [`Policy::compile`]
//! picks out and compiles the parts that apply to a [`PodIdentity`].

#[cfg(test)]
mod tests;

use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_api::root;
use ctrlmesh_wire::group_resource::GroupResource;
use ctrlmesh_wire::problem::{Problem, Problems};

use crate::assignment::Assignment;
use crate::breaker::Guards;
use crate::fault::Faults;
use crate::resources::Resources;

/// Everything that one pod must enforce.
#[derive(Debug)]
pub struct Policy {
    /// The shard that the pod should hold.
    pub assignment: Assignment,
    /// The resources whose labels the pod may rely on, each from a `resourceVersion` on.
    pub labelled: Vec<(GroupResource, u64)>,
    /// The rules of the pod's CircuitBreakers.
    pub guards: Guards,
    /// The rules of the pod's FaultInjections.
    pub faults: Faults,
    /// What is probably a mistake in the resources.
    pub warnings: Vec<Problem>,
}

impl Policy {
    /// Compiles the resources that apply to `pod`. An error in any resource rejects them all.
    pub fn compile(resources: &Resources, pod: &PodIdentity) -> Result<Self, Problems> {
        let resources = resources.clone().with_default_namespace(&pod.namespace);
        let mut problems = resources.validate();
        if problems.has_errors() {
            return Err(problems);
        }
        resources.warn_of_other_namespaces(pod, &mut problems);
        let assignment = Assignment::decide(&resources, pod);
        let breakers = Guards::compile(resources.breakers_for(pod));
        let is_analyzed = resources.shards.iter().any(|it| {
            root::active_root(it).is_some_and(|root| root.rollout.is_some()) && root::targets(it, pod)
        });
        Ok(Self {
            labelled: assignment.config(&resources).map(ShardingConfig::labelled).unwrap_or_default(),
            assignment,
            guards: if is_analyzed { breakers.counting_removals() } else { breakers },
            faults: Faults::compile(resources.faults_for(pod)),
            warnings: problems.0,
        })
    }
}

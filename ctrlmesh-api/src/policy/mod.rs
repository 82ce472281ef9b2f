//! From resources to what one pod must enforce.
//!
//! [`load`] reads a file into [`Resources`], [`Resources::validate`] judges them, and
//! [`Policy::compile`] picks out and compiles the parts that apply to a [`Pod`].

mod assignment;
mod load;
mod mirror;
mod observed;
mod pod;
mod resources;
mod siblings;
#[cfg(test)]
mod tests;
mod validate;

pub use assignment::Assignment;
pub use load::{MAX_FILE_BYTES, load, objects};
pub use mirror::{Change, Mirror, Obstacles, Shelf};
pub use observed::{Kind, Observed};
pub use pod::{BadLabels, Pod, parse_labels};
pub use resources::Resources;

use crate::fault::Faults;
use crate::guard::Guards;
use crate::label::GroupResource;
use crate::plan;
use crate::problem::{Problem, Problems};
use crate::resource::ShardingConfig;

/// Everything that one pod must enforce.
#[derive(Debug)]
pub struct Policy {
    /// Its shard.
    pub assignment: Assignment,
    /// The resources whose labels it may rely on, each from a `resourceVersion` on.
    pub labelled: Vec<(GroupResource, u64)>,
    /// Its CircuitBreakers.
    pub guards: Guards,
    /// Its FaultInjections.
    pub faults: Faults,
    /// What is probably a mistake in the resources.
    pub warnings: Vec<Problem>,
}

impl Policy {
    /// Compiles the resources that apply to `pod`. An error in any resource rejects them all.
    pub fn compile(resources: &Resources, pod: &Pod) -> Result<Self, Problems> {
        let resources = resources.clone().with_default_namespace(&pod.namespace);
        let mut problems = resources.validate();
        if problems.has_errors() {
            return Err(problems);
        }
        resources.warn_of_other_namespaces(pod, &mut problems);
        let assignment = Assignment::decide(&resources, pod);
        let guards = Guards::compile(resources.breakers_for(pod));
        let is_analyzed = resources.shards.iter().any(|it| {
            plan::active_root(it).is_some_and(|root| root.rollout.is_some()) && plan::targets(it, pod)
        });
        Ok(Self {
            labelled: assignment.config(&resources).map(ShardingConfig::labelled).unwrap_or_default(),
            assignment,
            guards: if is_analyzed { guards.counting_removals() } else { guards },
            faults: Faults::compile(resources.faults_for(pod)),
            warnings: problems.0,
        })
    }
}

//! Which shard a pod holds.

use kube::ResourceExt;

use super::{Pod, Resources};
use crate::plan;
use crate::resource::{ShardingConfig, ShardingConfigSpec, keys};

/// A pod's place among the shards.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "there is one for each policy")]
pub enum Assignment {
    /// No ShardingConfig concerns it, so it sees everything.
    Unsharded,
    /// It holds this shard.
    Shard {
        /// The ShardingConfig's name.
        name: String,
        /// Its spec, which is never a root's.
        spec: ShardingConfigSpec,
    },
    /// It should hold a shard, but which is not clear, for this reason. It must not be served.
    Undecided(String),
}

impl Assignment {
    pub(super) fn decide(resources: &Resources, pod: &Pod) -> Self {
        let mut selecting = resources.planned_shards();
        selecting
            .retain(|it| pod.is_in(it.metadata.namespace.as_deref()) && pod.meets(it.spec.selector.as_ref()));
        if let [first, second, ..] = selecting.as_slice() {
            return Self::Undecided(format!(
                "pod {:?} is selected by both ShardingConfig/{} and ShardingConfig/{}; narrow one's spec.selector",
                pod.name,
                first.name_any(),
                second.name_any()
            ));
        }
        let shard = selecting.pop();
        let mut roots = resources.shards.iter().filter(|root| targets(root, pod));
        match (roots.next(), shard) {
            (Some(root), shard) if !shard.as_ref().is_some_and(|it| is_child(it, resources)) => {
                Self::Undecided(format!(
                    "the root ShardingConfig/{} targets the StatefulSet of pod {:?}, but none of its children \
                     selects the pod; check the number of replicas, spec.selector and the pod's label {}",
                    root.name_any(),
                    pod.name,
                    keys::POD_NAME
                ))
            }
            (_, Some(shard)) => Self::Shard { name: shard.name_any(), spec: shard.spec },
            (_, None) => Self::Unsharded,
        }
    }
}

fn targets(config: &ShardingConfig, pod: &Pod) -> bool {
    let workload = plan::stateful_set_of(pod.labels.get(keys::POD_NAME).unwrap_or(&pod.name));
    pod.is_in(config.metadata.namespace.as_deref())
        && plan::active_root(config).is_some_and(|root| workload == Some(&root.target_stateful_set))
}

/// A child that someone copied into a file may have lost its label, but not its name.
fn is_child(shard: &ShardingConfig, resources: &Resources) -> bool {
    shard.labels().contains_key(keys::AUTO_SHARDING_ROOT)
        || resources.shards.iter().flat_map(plan::children).any(|it| it.metadata.name == shard.metadata.name)
}

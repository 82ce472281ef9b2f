//! Which ShardingConfigs that are written by hand belong to one operator.

use ctrlmesh_wire::selector::SelectorOperator;

use super::target::stateful_set_of;
use crate::resource::{ShardingConfig, keys};

impl ShardingConfig {
    /// Whether the two seem to be shards of one operator: they have a lock or a StatefulSet in common, or neither has
    /// any.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        let locks = (self.spec.locks(), other.spec.locks());
        let sets = (self.stateful_set(), other.stateful_set());
        let has_lock_in_common = locks.0.iter().any(|own| locks.1.iter().any(|it| it.name == own.name));
        self.metadata.namespace == other.metadata.namespace
            && (has_lock_in_common || sets.0 == sets.1 && (sets.0.is_some() || locks.0 == locks.1))
    }

    /// The pods that the selector lists by name, if it lists any.
    pub fn pod_names(&self) -> Option<Vec<String>> {
        let requirements = self.spec.selector.as_ref()?.requirements();
        let by_name =
            requirements.filter(|it| it.key == keys::POD_NAME && it.operator == SelectorOperator::In);
        by_name.map(|it| it.values).reduce(|a, b| &a & &b).map(Vec::from_iter)
    }

    fn stateful_set(&self) -> Option<String> {
        stateful_set_of(self.pod_names()?.first()?).map(str::to_owned)
    }
}

//! The shards of one operator, and which of them owns what their limits leave to nobody.
//!
//! Every operator writes in its own namespace and to cluster-scoped objects. Shards that list their namespaces leave
//! those without an owner, so one shard takes them.

use kube::ResourceExt;

use super::Resources;
use crate::plan;
use crate::resource::{Limit, ShardingConfig, keys};
use crate::selector::{LabelSelector, Operator};

impl ShardingConfig {
    /// Whether the two seem to be shards of one operator: they have a lock or a StatefulSet in common, or neither.
    pub(crate) fn is_sibling_of(&self, other: &Self) -> bool {
        let locks = (self.spec.locks(), other.spec.locks());
        let sets = (self.stateful_set(), other.stateful_set());
        let has_lock_in_common = locks.0.iter().any(|own| locks.1.iter().any(|it| it.name == own.name));
        self.metadata.namespace == other.metadata.namespace
            && (has_lock_in_common || sets.0 == sets.1 && (sets.0.is_some() || locks.0 == locks.1))
    }

    /// The pods that its selector lists by name, if it does.
    pub(crate) fn pod_names(&self) -> Option<Vec<String>> {
        let requirements = self.spec.selector.as_ref()?.requirements();
        let by_name = requirements.filter(|it| it.key == keys::POD_NAME && it.operator == Operator::In);
        by_name.map(|it| it.values).reduce(|a, b| &a & &b).map(Vec::from_iter)
    }

    fn stateful_set(&self) -> Option<String> {
        plan::stateful_set_of(self.pod_names()?.first()?).map(str::to_owned)
    }
}

impl Resources {
    /// The value of [`crate::resource::ShardingConfigSpec::claimed`] for `shard`.
    pub(crate) fn claimed_beside(&self, shard: &ShardingConfig) -> Option<Vec<Limit>> {
        let mut claimed = Vec::new();
        let mut add = |limits: &[Limit]| {
            // Limits with no computed key claim every name, and so leave nothing over.
            let keyed: Vec<_> = limits.iter().filter_map(keys_alone).collect();
            claimed.extend(keyed.iter().filter(|it| !claimed.contains(*it)).cloned().collect::<Vec<_>>());
            (!keyed.is_empty()).then_some(())
        };
        match shard.labels().get(keys::AUTO_SHARDING_ROOT) {
            // Asking the root, and not the other children, gives the same answer while those are being rewritten.
            Some(name) => {
                let mut beside = self.shards.iter().filter(|it| it.namespace() == shard.namespace());
                let root = beside.find(|it| it.name_any() == *name)?.spec.root.as_ref()?;
                let leaves_names_out = root.resource_selector.iter().all(|it| keys_alone(it).is_some());
                if !leaves_names_out || shard.name_any() != plan::child_name(root, 1) {
                    return None;
                }
                add(&root.resource_selector)?;
            }
            None => {
                let siblings =
                    self.shards.iter().filter(|it| it.spec.root.is_none() && it.is_sibling_of(shard));
                let mut siblings: Vec<_> = siblings.filter(|it| it.name_any() != shard.name_any()).collect();
                siblings.sort_by_key(|it| &it.metadata.name);
                let is_first = siblings.first().is_none_or(|it| shard.metadata.name < it.metadata.name);
                if !is_first || !shard.spec.limits.iter().any(|it| keys_alone(it).is_some()) {
                    return None;
                }
                siblings.iter().try_for_each(|it| add(&it.spec.limits))?;
            }
        }
        Some(claimed)
    }
}

/// `limit` with nothing but its requirements on computed keys, if it has any.
fn keys_alone(limit: &Limit) -> Option<Limit> {
    let requirements = limit.selector.iter().flat_map(LabelSelector::requirements);
    let is_key = |key: &str| keys::COMPUTED.contains(&key) && key != keys::CONTROL;
    let match_expressions: Vec<_> = requirements.filter(|it| is_key(&it.key)).collect();
    (!match_expressions.is_empty()).then(|| Limit {
        relate_resources: Vec::new(),
        clusters: limit.clusters.clone(),
        selector: Some(LabelSelector { match_expressions, ..LabelSelector::default() }),
    })
}

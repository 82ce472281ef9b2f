//! Migrates the roots that are in use and have no `resourceSelector`, which an earlier release allowed.

use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_api::root;
use ctrlmesh_api::root::migration::{lacks_resource_selector, make_explicit};
use ctrlmesh_policy::observed::{ObservedResource, PolicyResource};
use kube::ResourceExt;

use crate::snapshot::NamespaceSnapshot;

impl NamespaceSnapshot {
    /// Gives each such root an explicit `resourceSelector` in this snapshot, and returns those roots so that they can
    /// be stored. Call it before asking for any other decision.
    pub fn migrate_roots(&mut self) -> Vec<ShardingConfig> {
        let migrated: Vec<_> = self.shards.iter().filter_map(|it| self.migrated(&it.resource)).collect();
        for observed in &mut self.shards {
            if let Some(root) = migrated.iter().find(|it| it.metadata.name == observed.resource.metadata.name)
            {
                *observed = ObservedResource { resource: root.clone(), error: None };
            }
        }
        migrated
    }

    /// The explicit form of `root`, if it lacks a `resourceSelector` and is in use.
    ///
    /// A root is in use if its children already have the limits that the explicit form gives them. So a migration
    /// never causes a handover, and a root that has lost a narrower `resourceSelector` is not widened.
    fn migrated(&self, root: &ShardingConfig) -> Option<ShardingConfig> {
        let mut explicit = lacks_resource_selector(root).then(|| root.clone())?;
        make_explicit(&mut explicit);
        let planned = [root::children(root), root::children(&explicit)].concat();
        let is_planned = |child: &ShardingConfig| {
            planned
                .iter()
                .any(|it| (&it.metadata.name, &it.spec.limits) == (&child.metadata.name, &child.spec.limits))
        };
        let all = self.shards.iter().map(|it| &it.resource);
        let children: Vec<_> = all.filter(|it| self.root_of(it) == Some(root.name_any())).collect();
        let is_in_use = !children.is_empty() && children.into_iter().all(is_planned);
        (is_in_use && !explicit.clone().alone().validate().has_errors()).then_some(explicit)
    }
}

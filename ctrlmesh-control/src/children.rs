//! Decides which child ShardingConfigs to write and to delete, so that they match their roots.

use ctrlmesh_api::resource::{ShardingConfig, keys};
use ctrlmesh_api::root;
use kube::{Resource, ResourceExt};

use crate::snapshot::NamespaceSnapshot;

/// What must be done to a namespace's children. Removals come first, so that no two shards overlap.
#[derive(Debug, Default, PartialEq)]
pub struct ChildChanges {
    /// The children that no root asks for.
    pub remove: Vec<ShardingConfig>,
    /// The children that are missing and, with their `resourceVersion`, those that differ from what their root asks
    /// for.
    pub write: Vec<ShardingConfig>,
}

impl NamespaceSnapshot {
    /// Compares each root with its children. An invalid root's children are left as they are, because they are its
    /// last good version.
    pub fn child_changes(&self) -> ChildChanges {
        let mut changes = ChildChanges::default();
        let mut kept = Vec::new();
        for root in self.shards.iter().filter_map(|it| it.valid()) {
            for child in self.desired_children(root).0 {
                kept.push(child.name_any());
                changes.write.extend(self.restored(root, child));
            }
        }
        for config in self.shards.iter().map(|it| &it.resource) {
            let Some(root) = self.root_of(config).filter(|_| !kept.contains(&config.name_any())) else {
                continue;
            };
            let is_frozen = self.shards.iter().any(|it| it.error.is_some() && it.resource.name_any() == root);
            if !is_frozen && config.metadata.deletion_timestamp.is_none() {
                changes.remove.push(config.clone());
            }
        }
        changes
    }

    /// The children that `root` should have, and the names that it cannot use because other ShardingConfigs have
    /// them.
    pub(super) fn desired_children(&self, root: &ShardingConfig) -> (Vec<ShardingConfig>, Vec<String>) {
        let (own, taken): (Vec<_>, Vec<_>) = root::children(root).into_iter().partition(|child| {
            self.shard(&child.name_any())
                .is_none_or(|existing| self.root_of(existing) == Some(root.name_any()))
        });
        (own, taken.iter().map(ResourceExt::name_any).collect())
    }

    pub(super) fn shard(&self, name: &str) -> Option<&ShardingConfig> {
        self.shards.iter().map(|it| &it.resource).find(|it| it.metadata.name.as_deref() == Some(name))
    }

    /// The name of the root that `config` came from. An edit may have removed its label, or its owner too.
    pub(super) fn root_of(&self, config: &ShardingConfig) -> Option<String> {
        let owner = config
            .owner_references()
            .iter()
            .find(|it| it.controller == Some(true) && it.kind == "ShardingConfig");
        let listing = self.shards.iter().map(|it| &it.resource).find(|root| {
            let status = root.status.as_ref().and_then(|status| status.root.as_ref());
            status.is_some_and(|status| status.child_sharding_configs.contains(&config.name_any()))
        });
        let label = config.labels().get(keys::AUTO_SHARDING_ROOT).filter(|_| config.spec.root.is_none());
        owner.map(|it| it.name.clone()).or(listing.map(ResourceExt::name_any)).or(label.cloned())
    }

    /// The object to write so that `child` is as `root` wants it, or `None` if it is so already. Labels and
    /// annotations that others have added stay.
    fn restored(&self, root: &ShardingConfig, child: ShardingConfig) -> Option<ShardingConfig> {
        let existing = self.shard(&child.name_any());
        let mut wanted = existing.unwrap_or(&child).clone();
        wanted.labels_mut().extend(child.labels().clone());
        wanted.metadata.owner_references = root.controller_owner_ref(&()).map(|owner| vec![owner]);
        wanted.spec = child.spec;
        (existing != Some(&wanted)).then_some(wanted)
    }
}

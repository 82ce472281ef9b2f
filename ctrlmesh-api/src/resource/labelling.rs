//! Which resources a ShardingConfig asks to have labelled under `filter: Labels`.

use std::collections::BTreeSet;

use ctrlmesh_wire::group_resource::GroupResource;

use super::limit::covered_resources;
use super::names::{ANY, ResourcePattern, builtin};
use super::{FilterMode, ShardLimitSpec, ShardingConfig, ShardingConfigSpec};

impl ShardingConfigSpec {
    /// The resources that the spec asks to have labelled: those that its limits name, unless they are cluster-scoped.
    pub fn to_label(&self) -> BTreeSet<ResourcePattern> {
        let limits: &[ShardLimitSpec] = match &self.root {
            _ if self.filter != FilterMode::Labels => &[],
            Some(root) if root.disable => &[],
            Some(root) => &root.resource_selector,
            None => &self.limits,
        };
        let is_cluster_scoped = |it: &ResourcePattern| builtin::is_cluster_scoped(&it.group, &it.resource);
        limits
            .iter()
            .flat_map(covered_resources)
            .filter(|it| it.resource != ANY && !is_cluster_scoped(it))
            .collect()
    }

    /// Whether the spec asks to have `resource` labelled.
    pub fn labels(&self, resource: &GroupResource) -> bool {
        self.to_label().iter().any(|target| target.is(resource))
    }
}

impl ShardingConfig {
    /// The resources whose labels agents may rely on, each with the first resourceVersion at which they may.
    pub fn labelled(&self) -> Vec<(GroupResource, u64)> {
        let listed = self.status.iter().flat_map(|status| &status.labelled);
        let listed = listed.filter_map(|it| Some((it.resource.parse().ok()?, it.since.parse().ok()?)));
        // An edit that undoes the filter takes effect also while the manager is down.
        listed.filter(|(resource, _)| self.spec.labels(resource)).collect()
    }
}

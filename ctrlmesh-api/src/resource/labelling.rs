//! Which resources a ShardingConfig asks to have labelled under `filter: Labels`.

use std::collections::BTreeSet;

use ctrlmesh_wire::group_resource::GroupResource;
use ctrlmesh_wire::problem::Problems;

use super::names::{self, ANY, Target, builtin};
use super::{FilterMode, Limit, ShardingConfig, ShardingConfigSpec};

impl Target {
    /// Whether the pattern names `resource`, in its own group or in any.
    pub fn is(&self, resource: &GroupResource) -> bool {
        self.resource == resource.plural && (self.group == ANY || self.group == resource.group)
    }
}

impl ShardingConfigSpec {
    /// The resources that the spec asks to have labelled: those that its limits name, unless they are cluster-scoped.
    pub fn to_label(&self) -> BTreeSet<Target> {
        let limits: &[Limit] = match &self.root {
            _ if self.filter != FilterMode::Labels => &[],
            Some(root) if root.disable => &[],
            Some(root) => &root.resource_selector,
            None => &self.limits,
        };
        let is_homeless = |target: &Target| {
            let is_it = |it: &builtin::Builtin| {
                it.plural == target.resource && [ANY, it.group].contains(&&*target.group)
            };
            builtin::resources().any(|it| is_it(&it) && !it.is_namespaced())
        };
        limits.iter().flat_map(targets).filter(|it| it.resource != ANY && !is_homeless(it)).collect()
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

/// The resources that a limit covers. The limit must have been validated: its problems are not reported again.
pub fn targets(limit: &Limit) -> Vec<Target> {
    let mut reported_already = Problems::default();
    let at = &mut reported_already.on("");
    if limit.relate_resources.is_empty() {
        return names::targets(&[], &[], at);
    }
    limit.relate_resources.iter().flat_map(|it| names::targets(&it.api_groups, &it.resources, at)).collect()
}

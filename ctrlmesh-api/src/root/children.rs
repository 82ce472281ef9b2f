//! Makes the children of a root: their names, their pods and their namespaces.

use std::ops::Range;

use ctrlmesh_wire::selector::{LabelRequirement, SelectorOperator};
use kube::ResourceExt;

use super::layout::RootLayout;
use super::target::{TargetWorkload, active_root};
use crate::resource::{CanarySpec, RootSpec, ShardLimitSpec, ShardingConfig, ShardingConfigSpec, keys};

/// The ShardingConfigs that `config` yields, the canary first. Only a valid, active root yields any.
pub fn children(config: &ShardingConfig) -> Vec<ShardingConfig> {
    each_child(config).collect()
}

/// As [`children`], but each is made only when it is asked for.
pub fn each_child(config: &ShardingConfig) -> impl Iterator<Item = ShardingConfig> {
    let plan =
        active_root(config).and_then(|root| Some((root, root.auto.as_ref()?, RootLayout::of(config)?)));
    plan.into_iter().flat_map(move |(root, auto, layout)| {
        let canary = root.canary.as_ref().filter(|_| layout.canary_pods > 0);
        let normal = auto.strategy().shares(layout.shards, auto.by).into_iter().map(move |hashes| {
            canary.map(|it| share(it, SelectorOperator::NotIn)).into_iter().chain([hashes]).collect()
        });
        let shares = canary.map(|it| vec![share(it, SelectorOperator::In)]).into_iter().chain(normal);
        let mut end = 0;
        layout.sizes().zip(shares).map(move |((number, pods), share)| {
            end += pods;
            child(config, root, number, end - pods..end, &share)
        })
    })
}

/// The name of each child of `config` and its number of pods, in the order of [`children`].
pub fn sizes(config: &ShardingConfig) -> Vec<(String, u32)> {
    let Some((root, layout)) = active_root(config).zip(RootLayout::of(config)) else { return Vec::new() };
    layout.sizes().map(|(number, pods)| (child_name(root, number), pods)).collect()
}

/// The name of child `number` of `root`. The canary is number 0.
pub fn child_name(root: &RootSpec, number: u32) -> String {
    format!("{}-{number}-{}", root.prefix, if number == 0 { "canary" } else { "normal" })
}

/// The requirement that a namespace is the canary's (`In`) or is not (`NotIn`).
fn share(canary: &CanarySpec, operator: SelectorOperator) -> LabelRequirement {
    if canary.in_namespaces.is_empty() {
        LabelRequirement::new(keys::SHARD_HASH, operator, &canary.in_shard_hash)
    } else {
        LabelRequirement::new(keys::NAMESPACE, operator, &canary.in_namespaces)
    }
}

/// Child `number`, which has the pods with these `ordinals`, and the namespaces that meet `share`.
fn child(
    config: &ShardingConfig,
    root: &RootSpec,
    number: u32,
    ordinals: Range<u32>,
    share: &[LabelRequirement],
) -> ShardingConfig {
    let name = child_name(root, number);
    let mut selector = config.spec.selector.clone().unwrap_or_default();
    selector.match_expressions.push(match root.target() {
        TargetWorkload::StatefulSet(set) => LabelRequirement::new(
            keys::POD_NAME,
            SelectorOperator::In,
            ordinals.map(|it| format!("{set}-{it}")),
        ),
        TargetWorkload::Deployment(_) => LabelRequirement::new(keys::SLOT, SelectorOperator::In, [&name]),
    });

    let mut limits = root.resource_selector.clone();
    if limits.is_empty() {
        // A root with no `resourceSelector` still yields the children that it had in release 0.1.0. The migration finds
        // by them that it is in use.
        limits.push(ShardLimitSpec::default());
    }
    for limit in &mut limits {
        limit.selector.get_or_insert_default().match_expressions.extend_from_slice(share);
    }

    let spec = ShardingConfigSpec { selector: Some(selector), limits, root: None, ..config.spec.clone() };
    let mut child = ShardingConfig::new(&name, spec);
    child.metadata.namespace = config.namespace();
    child.labels_mut().insert(keys::AUTO_SHARDING_ROOT.to_owned(), config.name_any());
    child
}

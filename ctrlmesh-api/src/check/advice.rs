//! Choices in one ShardingConfig that work, but that often hurt an operator.

use std::collections::BTreeSet;

use crate::plan;
use crate::problem::{Field, Problems};
use crate::resource::names::{self, ANY, Target};
use crate::resource::{FilterMode, Limit, ShardingConfig, ShardingConfigSpec, keys, title};
use crate::selector::{LabelSelector, Operator};

pub(super) fn give(config: &ShardingConfig, problems: &mut Problems) {
    // What a child has, its root has, and that is where it can be changed.
    if config.metadata.labels.as_ref().is_some_and(|it| it.contains_key(keys::AUTO_SHARDING_ROOT)) {
        return;
    }
    let spec = &config.spec;
    let mut object = problems.on(title(config));
    let (path, limits) = match &spec.root {
        Some(root) if root.disable => return,
        Some(root) => ("spec.root.resourceSelector", &root.resource_selector),
        None => ("spec.limits", &spec.limits),
    };
    if spec.root.is_some() && limits.is_empty() {
        object.child(path).warn(EVERY_RESOURCE);
    }
    for (index, it) in limits.iter().enumerate() {
        limit(it, spec.root.is_some(), &mut object.item(path, index));
    }
    if spec.filter == FilterMode::Labels {
        labels(spec, limits, &mut object.child("spec.filter"));
    }

    let children = plan::children(config);
    let shards = children.iter().chain([config]);
    let replicas = shards.filter_map(|it| pod_names(it.spec.selector.as_ref()?)).map(|it| it.len()).max();
    if let (Some(replicas @ 2..), None) = (replicas, spec.lock()) {
        object.child("spec.controller.leaderElectionName").warn(format!(
            "is not set, though {replicas} pods hold a shard: all shards would compete for one lock, and only one \
             would run; name the operator's leader lock"
        ));
    }
    for child in children.iter().filter(|child| child.spec.limits.iter().any(holds_no_hash)) {
        object.child("spec.root").warn(format!("leaves {} with no namespaces", title(child)));
    }
}

const EVERY_RESOURCE: &str = "limits every resource (*), so a cached read of any object in another \
    shard's namespace is NotFound; name the resources that it reconciles, or list the exceptions in spec.shared";

fn limit(limit: &Limit, is_of_root: bool, at: &mut Field<'_>) {
    let requirements: Vec<_> = limit.selector.iter().flat_map(LabelSelector::requirements).collect();
    if requirements.is_empty() && !is_of_root {
        return at.child("selector").warn("is empty, so this limit hides nothing");
    }
    if targets(limit).iter().any(|it| it.resource == ANY && (it.group == ANY || it.group.is_empty())) {
        at.child("relateResources").warn(EVERY_RESOURCE);
    }
    for key in requirements.iter().map(|it| it.key.as_str()).filter(|key| !keys::COMPUTED.contains(key)) {
        at.child("selector").warn(format!(
            "keys on the label {key:?}, which can change: the operator takes a relabelled object for a deleted \
             one; prefer {}",
            keys::NAMESPACE
        ));
    }
}

fn labels(spec: &ShardingConfigSpec, limits: &[Limit], at: &mut Field<'_>) {
    let labelled = spec.to_label();
    if labelled.is_empty() {
        return at
            .warn("does nothing: only the namespaced resources that a limit names are labelled; name them");
    }
    let others: BTreeSet<_> = limits.iter().flat_map(targets).filter(|it| !labelled.contains(it)).collect();
    for Target { resource, .. } in others {
        at.warn(format!(
            "the agent still filters {resource:?}: only named, namespaced resources are labelled"
        ));
    }
}

fn holds_no_hash(limit: &Limit) -> bool {
    let on_hash = || {
        limit.selector.iter().flat_map(LabelSelector::requirements).filter(|it| it.key == keys::SHARD_HASH)
    };
    !(0..plan::HASHES).any(|hash| on_hash().all(|it| it.holds(Some(&hash.to_string()))))
}

/// The resources that a valid limit covers.
pub(crate) fn targets(limit: &Limit) -> Vec<Target> {
    let mut reported_already = Problems::default();
    let at = &mut reported_already.on("");
    if limit.relate_resources.is_empty() {
        return names::targets(&[], &[], at);
    }
    limit.relate_resources.iter().flat_map(|it| names::targets(&it.api_groups, &it.resources, at)).collect()
}

/// The pods that a selector lists by name, if it does.
pub(super) fn pod_names(selector: &LabelSelector) -> Option<Vec<String>> {
    let by_name =
        selector.requirements().filter(|it| it.key == keys::POD_NAME && it.operator == Operator::In);
    by_name.map(|it| it.values).reduce(|a, b| &a & &b).map(Vec::from_iter)
}

//! Warns of choices in one ShardingConfig that are valid, but that often hurt an operator.

use std::collections::BTreeSet;

use ctrlmesh_api::resource::names::{ANY, ResourcePattern, builtin};
use ctrlmesh_api::resource::{
    FilterMode, RootSpec, ShardLimitSpec, ShardingConfig, ShardingConfigSpec, SharedWriteKind,
    covered_resources, keys, title,
};
use ctrlmesh_api::{hash, root};
use ctrlmesh_policy::shard::{Shard, shared_entry};
use ctrlmesh_wire::manifest::objects;
use ctrlmesh_wire::problem::{FieldReporter, ValidationProblems};
use ctrlmesh_wire::request::{RequestInfo, Verb};
use ctrlmesh_wire::selector::LabelSelector;

/// Adds the warnings about `config`. `cluster_scoped` are the custom resources that are known to be cluster-scoped.
pub(super) fn add_warnings(
    config: &ShardingConfig,
    cluster_scoped: &[ResourcePattern],
    problems: &mut ValidationProblems,
) {
    // A child copies its root's settings, so the warnings are given for the root, where they can be acted on.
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
    for (index, it) in limits.iter().enumerate() {
        limit(it, spec.root.is_some(), &mut object.item(path, index));
        hidden_cluster_scoped(it, spec, cluster_scoped, &mut object.item(path, index));
    }
    for (index, _) in
        spec.shared.iter().enumerate().filter(|(_, it)| it.allow.contains(&SharedWriteKind::Delete))
    {
        object.item("spec.shared", index).child("allow").warn(
            "lets every shard delete these: an operator that sweeps up objects whose parent is not in its cache \
             would delete the other shards'",
        );
    }
    if spec.fence_writes == Some(false) {
        object.child("spec.fenceWrites").warn(
            "lets every shard change and delete the others' objects; remove it, and list in spec.shared what \
             every shard must write",
        );
    }
    let custom: BTreeSet<_> =
        limits.iter().flat_map(covered_resources).filter(|it| !it.is_builtin()).collect();
    if is_by_object(spec) && custom.len() > 2 {
        object.child(path).warn(
            "names more than two custom resources, so any controller may be a child too, and every shard sees \
             all children; if the operator reconciles those, each shard will, and only their writes are fenced",
        );
    }
    if spec.filter == FilterMode::Labels {
        labels(spec, limits, &mut object.child("spec.filter"));
    }

    let children = root::children(config);
    let shards = children.iter().chain([config]);
    let replicas = shards.filter_map(ShardingConfig::pod_names).map(|it| it.len()).max();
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

fn is_by_object(spec: &ShardingConfigSpec) -> bool {
    spec.root.as_ref().is_some_and(RootSpec::is_by_object)
}

const EVERY_RESOURCE: &str = "limits every resource (*), so the operator finds nothing in another shard's \
    namespace, and silently leaves it out of whatever it collects; name only the resources that it reconciles and \
    their children";

/// Warns of a limit that hides cluster-scoped objects. Other objects often refer to those, as a Certificate does to
/// its ClusterIssuer.
fn hidden_cluster_scoped(
    limit: &ShardLimitSpec,
    spec: &ShardingConfigSpec,
    custom: &[ResourcePattern],
    at: &mut FieldReporter<'_>,
) {
    let shard = Shard::new("", &ShardingConfigSpec { limits: vec![limit.clone()], ..spec.clone() }, "");
    for ResourcePattern { group, resource, .. } in
        covered_resources(limit).into_iter().filter(|it| it.resource != "namespaces")
    {
        let is_it = |it: &ResourcePattern| it.resource == resource && (group == ANY || group == it.group);
        let certainty = if builtin::is_cluster_scoped(&group, &resource) || custom.iter().any(is_it) {
            "are"
        } else if resource.starts_with("cluster") && resource != "clusters" {
            "seem to be"
        } else {
            continue;
        };
        let list = RequestInfo { group, resource, ..RequestInfo::to(Verb::List) };
        if !shard.view(&list).is_shared("", "") {
            at.child("relateResources").warn(format!(
                "{} {certainty} cluster-scoped, so only one shard sees each; if other objects refer to them, or they \
                 are copied into namespaces, add {} to spec.shared, and each still has one writer",
                list.resource,
                shared_entry(&list, "")
            ));
        }
    }
}

/// The cluster-scoped resources that the CustomResourceDefinitions in a manifest define.
pub(super) fn cluster_scoped_definitions(manifest: &[u8]) -> Vec<ResourcePattern> {
    let objects = objects(manifest).unwrap_or_default();
    let definitions = objects
        .iter()
        .filter(|it| it["kind"] == "CustomResourceDefinition" && it["spec"]["scope"] == "Cluster");
    let targets = definitions.filter_map(|it| {
        let (group, resource) = (it["spec"]["group"].as_str()?, it["spec"]["names"]["plural"].as_str()?);
        Some(ResourcePattern {
            group: group.to_owned(),
            resource: resource.to_owned(),
            subresource: String::new(),
        })
    });
    targets.collect()
}

fn limit(limit: &ShardLimitSpec, is_of_root: bool, at: &mut FieldReporter<'_>) {
    let requirements: Vec<_> = limit.selector.iter().flat_map(LabelSelector::requirements).collect();
    if requirements.is_empty() && !is_of_root {
        return at.child("selector").warn("is empty, so this limit hides nothing");
    }
    if covered_resources(limit)
        .iter()
        .any(|it| it.resource == ANY && (it.group == ANY || it.group.is_empty()))
    {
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

fn labels(spec: &ShardingConfigSpec, limits: &[ShardLimitSpec], at: &mut FieldReporter<'_>) {
    if is_by_object(spec) {
        return at.warn(
            "does not help with by: Object, since the labels say only an object's namespace; remove it",
        );
    }
    let labelled = spec.to_label();
    if labelled.is_empty() {
        return at
            .warn("does nothing: only the namespaced resources that a limit names are labelled; name them");
    }
    let others: BTreeSet<_> =
        limits.iter().flat_map(covered_resources).filter(|it| !labelled.contains(it)).collect();
    for ResourcePattern { resource, .. } in others {
        at.warn(format!(
            "the agent still filters {resource:?}: only named, namespaced resources are labelled"
        ));
    }
}

/// Whether the selector of `limit` rules out every namespace hash.
fn holds_no_hash(limit: &ShardLimitSpec) -> bool {
    let on_hash = || {
        limit.selector.iter().flat_map(LabelSelector::requirements).filter(|it| it.key == keys::SHARD_HASH)
    };
    !(0..hash::HASHES).any(|hash| on_hash().all(|it| it.holds(Some(&hash.to_string()))))
}

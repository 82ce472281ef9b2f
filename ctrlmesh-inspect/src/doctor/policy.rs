//! Finds ctrlmesh resources that are invalid, select no pod, or do not do what they seem to.

use std::collections::BTreeSet;

use ctrlmesh_api::resource::names::{ANY, Target};
use ctrlmesh_api::resource::{ShardingConfig, keys, targets, title};
use ctrlmesh_api::root;
use ctrlmesh_api::spelling::closest;
use ctrlmesh_control::namespace::Namespace;
use ctrlmesh_control::status::{CLUSTER_SCOPED_VISIBLE, CONVERGING, LOCKS_PER_SHARD};
use ctrlmesh_policy::assignment::Assignment;
use ctrlmesh_policy::observed::{Kind, Observed};
use kube::ResourceExt;

use super::{Cause, Finding, Site, Survey};

const COMPARE: &str =
    "compare spec.selector with the pods' labels; a resource reaches only its own namespace";

pub(super) fn examine(site: &Site, survey: &Survey) -> Vec<Finding> {
    let (mesh, resources) = (&site.mesh, site.mesh.resources());
    let mut findings: Vec<_> = invalid(mesh).collect();
    let idle = idle_shards(mesh).into_iter().map(title);
    findings.extend(idle.map(|it| Cause::SelectsNoPod.on(it, "no meshed pod holds it", COMPARE)));
    let breakers =
        resources.breakers.iter().filter(|it| !it.is_disabled()).filter_map(|it| idle_guard(it, mesh));
    let faults = resources.faults.iter().filter(|it| !it.is_disabled()).filter_map(|it| idle_guard(it, mesh));
    findings.extend(breakers.chain(faults));
    for config in written_shards(mesh) {
        findings.extend(limits(config, survey));
    }
    findings.extend(conditions(mesh));
    findings
}

/// A finding for each resource whose spec is invalid.
pub(super) fn invalid(mesh: &Namespace) -> impl Iterator<Item = Finding> {
    fn errors<R: Kind>(all: &[Observed<R>]) -> impl Iterator<Item = Finding> {
        all.iter().filter_map(|Observed { resource, error }| {
            let (object, error) = (title(resource), error.as_ref()?);
            let message = error.strip_prefix(&format!("{object}: ")).unwrap_or(error);
            let fix = "correct that field; until then, running pods keep its last good version";
            Some(Cause::InvalidPolicy.on(&object, message, fix))
        })
    }
    errors(&mesh.shards).chain(errors(&mesh.breakers)).chain(errors(&mesh.faults))
}

fn is_child(config: &ShardingConfig) -> bool {
    config.labels().contains_key(keys::AUTO_SHARDING_ROOT)
}

/// The valid, enabled ShardingConfigs that people wrote. Children are left out, since their root has the same
/// problems.
fn written_shards(mesh: &Namespace) -> impl Iterator<Item = &ShardingConfig> {
    let valid = mesh.shards.iter().filter_map(Observed::valid);
    valid.filter(|it| !is_child(it) && (it.spec.root.is_none() || root::active_root(it).is_some()))
}

/// The ShardingConfigs that people wrote and that select no meshed pod.
pub(super) fn idle_shards(mesh: &Namespace) -> Vec<&ShardingConfig> {
    let is_idle = |config: &&ShardingConfig| {
        !mesh.active_pods().any(|pod| match config.spec.root {
            Some(_) => root::targets(config, &pod.identity),
            None => pod.identity.meets(config.selector()),
        })
    };
    written_shards(mesh).filter(is_idle).collect()
}

/// A warning for a CircuitBreaker or FaultInjection that selects no meshed pod.
fn idle_guard(resource: &impl Kind, mesh: &Namespace) -> Option<Finding> {
    let is_idle = !mesh.active_pods().any(|pod| pod.identity.meets(resource.selector()));
    is_idle.then(|| Cause::SelectsNoPod.on(title(resource), "it selects no meshed pod", COMPARE).warning())
}

/// Finds limits that hide nothing, or that name a resource which the cluster does not serve.
fn limits(config: &ShardingConfig, survey: &Survey) -> Vec<Finding> {
    let (path, limits) = match &config.spec.root {
        Some(root) => ("spec.root.resourceSelector", &root.resource_selector),
        None => ("spec.limits", &config.spec.limits),
    };
    let narrows = limits.iter().flat_map(|it| &it.selector).any(|it| it.requirements().next().is_some());
    if config.spec.root.is_none() && !narrows {
        let fix = "give spec.limits[].selector a requirement, such as on ctrlmesh.kusionstack.io/namespace";
        return vec![Cause::NoLimits.on(title(config), "no limit has a selector, so it hides nothing", fix)];
    }
    let named =
        limits.iter().enumerate().flat_map(|(index, it)| targets(it).into_iter().map(move |it| (index, it)));
    let unserved = named.filter_map(|(index, target)| {
        let fix = unserved(&target, survey)?;
        let Target { group, resource, .. } = target;
        let message = format!(
            "{path}[{index}] names {resource:?} of group {group:?}, which the cluster does not serve"
        );
        // A limit covers every pair of its groups and resources, so a sound one may have pairs that do not exist.
        let has_use = |target: &Target| unserved(target, survey).is_none();
        let mut siblings =
            limits.get(index).into_iter().flat_map(targets).filter(|it| it.resource == resource);
        (!siblings.any(|it| has_use(&it))).then(|| Cause::ResourceNotServed.on(title(config), message, fix))
    });
    unserved.collect()
}

/// The likely fix, if `target` is known not to be served.
fn unserved(target: &Target, survey: &Survey) -> Option<String> {
    let groups = survey.served.iter().filter(|(group, _)| target.group == ANY || **group == target.group);
    let serves = |it: &BTreeSet<String>| target.resource == ANY || it.contains(&target.resource);
    if groups.clone().any(|(_, resources)| resources.as_ref().is_none_or(serves)) {
        return None;
    }
    let mut homes =
        survey.served.iter().filter(|(_, it)| it.as_ref().is_some_and(|it| it.contains(&target.resource)));
    let near = groups.flat_map(|(_, resources)| resources.iter().flatten()).map(String::as_str);
    Some(match (homes.next(), closest(&target.resource, near)) {
        (Some((group, _)), _) => format!("did you mean the group {group:?}?"),
        (None, Some(meant)) => format!("did you mean {meant:?}?"),
        (None, None) => "use a name and group from `kubectl api-resources`, or install its CRD".to_owned(),
    })
}

/// A finding for each false condition that the manager would write. They are computed here, so the manager need not
/// run.
fn conditions(mesh: &Namespace) -> Vec<Finding> {
    let is_held = mesh.assignments().any(|(_, it)| matches!(it, Assignment::Shard { .. }));
    let statuses = mesh.shard_statuses().into_iter().filter(|(config, _)| !is_child(config));
    let conditions =
        statuses.flat_map(|(config, status)| status.conditions.into_iter().map(move |it| (config, it)));
    let findings = conditions.filter(|(_, it)| it.status == "False").filter_map(|(config, it)| {
        let (cause, fix) = match it.type_.as_str() {
            "ReplicasFit" => (Cause::PlanUnmet, "make the workload's name and replicas agree with spec.root"),
            "Planned" => (Cause::PlanUnmet, "edit spec.root"),
            "Labelled" if it.reason != "Backfilling" => (
                Cause::PlanUnmet,
                "see to that, or remove spec.filter; meanwhile the agents do the filtering",
            ),
            CONVERGING => (Cause::Stuck, "edit the ShardingConfig as that says"),
            CLUSTER_SCOPED_VISIBLE => {
                let fix = "do that, unless nothing outside their own shard needs them";
                return Some(Cause::ClusterScopedHidden.on(title(config), it.message, fix).warning());
            }
            "LockRequested" if is_held => {
                (Cause::LockNeverRequested, "`kubectl get leases -A` shows what the operator calls its lock")
            }
            LOCKS_PER_SHARD => (Cause::LockHeldByAnotherShard, "add those entries to spec.controller.locks"),
            _ => return None,
        };
        Some(cause.on(title(config), it.message, fix).error_if(it.reason != "Disabled"))
    });
    findings.collect()
}

//! Finds meshed pods that do not enforce the policy that they should.

use ctrlmesh_api::lease::LEASE_DURATION;
use ctrlmesh_api::meshed_pod::{MeshedPod, Phase};
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::{Writes, keys, makes_shadow, title};
use ctrlmesh_api::root;
use ctrlmesh_control::namespace::Namespace;
use ctrlmesh_pod::inject::{AGENT_CONTAINER, INIT_CONTAINER};
use ctrlmesh_policy::assignment::Assignment;
use ctrlmesh_policy::observed::Kind;
use ctrlmesh_policy::resources::Resources;
use kube::ResourceExt;

use super::injection::failure;
use super::policy::idle_shards;
use super::{Cause, Finding, Site, Survey};
use crate::status::{PodStatus, PolicyState, pod_status};

pub(super) fn examine(site: &Site, survey: &Survey) -> Vec<Finding> {
    let (mesh, resources) = (&site.mesh, site.mesh.resources());
    let mut findings = Vec::new();
    for (pod, assignment) in mesh.assignments().filter(|(pod, _)| !pod.is_terminating) {
        let status = pod_status(mesh, pod, &resources);
        let has_failed = site.pods.iter().any(|it| it.name_any() == pod.name() && failure(it).is_some());
        let is_explained = match status.policy {
            PolicyState::NoReport => has_failed,
            PolicyState::NotReady => matches!(assignment, Assignment::Undecided(_)),
            PolicyState::Rejected => super::policy::invalid(mesh).next().is_some(),
            _ => false,
        };
        let misplaced = misplaced(pod, &assignment, mesh, survey);
        let placement = match &assignment {
            Assignment::Undecided(why) => {
                let fix = "make exactly one ShardingConfig select it; `ctrlmesh shards` lists them";
                Some(Cause::ShardUnclear.on("", why, fix))
            }
            Assignment::Unsharded if misplaced.is_none() => unsharded(&pod.identity, mesh, &resources),
            _ => None,
        };
        let state = out_of_sync(pod, &status, mesh).filter(|_| !is_explained);
        let found = [misplaced, placement, state, stopped_writes(&status)].into_iter().flatten();
        let found =
            found.chain(open_audit(&status)).chain(lasting_shadow(&status, &pod.identity, &resources));
        findings.extend(found.map(|it| Finding { object: format!("Pod/{}", pod.name()), ..it }));
    }
    findings.extend(site.forbidden_locks.iter().map(|(account, lock)| {
        let (resource, name, home) = (lock.resource.plural(), &lock.renamed, &lock.namespace);
        Cause::LockForbidden.on(
            format!("ServiceAccount/{account}"),
            format!("it may not update {resource}/{name} in namespace {home}, so its shard elects no leader"),
            format!(
                "let it update {resource}/{}, and ctrlmesh-manager grants the rest; or apply what `ctrlmesh rbac` prints",
                lock.name
            ),
        )
    }));
    findings
}

/// A finding if a resource in another namespace selects no pod there, and would select `pod` if it were in the pod's.
fn misplaced(pod: &MeshedPod, assignment: &Assignment, home: &Namespace, survey: &Survey) -> Option<Finding> {
    fn stray<R: Kind>(all: &[R], pod: &PodIdentity, other: &Namespace) -> Option<String> {
        let mut narrow =
            all.iter().filter(|it| it.selector().is_some_and(|it| it.requirements().next().is_some()));
        let is_idle = |it: &R| !other.pods.iter().any(|pod| pod.identity.meets(it.selector()));
        narrow.find(|it| pod.meets(it.selector()) && is_idle(it)).map(title)
    }
    let others = survey.sites.iter().map(|it| &it.mesh).chain(&survey.others);
    others.filter(|it| it.name != home.name).find_map(|other| {
        let (resources, moved) =
            (other.resources(), PodIdentity { namespace: other.name.clone(), ..pod.identity.clone() });
        let idle = if *assignment == Assignment::Unsharded { idle_shards(other) } else { Vec::new() };
        let shard = idle.into_iter().find(|it| match it.spec.root {
            Some(_) => root::targets(it, &moved),
            None => moved.meets(it.selector()),
        });
        let stray = (shard.map(title))
            .or_else(|| stray(&resources.breakers, &moved, other))
            .or_else(|| stray(&resources.faults, &moved, other))?;
        let message =
            format!("{stray} would select it, but is in namespace {}, where it selects no pod", other.name);
        Some(Cause::PolicyElsewhere.on(
            "",
            message,
            format!("apply that in the pod's namespace, {}", home.name),
        ))
    })
}

/// A finding for a pod that no shard selects. That is not always wrong, since an operator may be meshed only for its
/// breakers or faults.
fn unsharded(pod: &PodIdentity, mesh: &Namespace, resources: &Resources) -> Option<Finding> {
    let is_guarded =
        resources.breakers_for(pod).next().is_some() || resources.faults_for(pod).next().is_some();
    let fix = match mesh.shards.is_empty() {
        true if is_guarded => return None,
        true => format!("apply a ShardingConfig in namespace {}, then replace the pod", mesh.name),
        false => format!(
            "compare spec.selector, or a root's target, with `kubectl -n {} get pod {} --show-labels`",
            mesh.name, pod.name
        ),
    };
    let finding = Cause::Unsharded.on("", "no ShardingConfig selects it, so it sees everything", fix);
    Some(finding.error_if(!is_guarded || !idle_shards(mesh).is_empty()))
}

fn out_of_sync(pod: &MeshedPod, status: &PodStatus, mesh: &Namespace) -> Option<Finding> {
    let (why, namespace, name) = (status.reason.as_ref()?, &mesh.name, pod.name());
    let log = match pod.identity.labels.get(keys::INJECTED).map(String::as_str) {
        Some("node") if pod.phase == Phase::Pending => {
            format!("`kubectl -n {namespace} logs {name} -c {INIT_CONTAINER}`")
        }
        Some("node") => "the log of the DaemonSet ctrlmesh-node on the pod's node".to_owned(),
        _ => format!("`kubectl -n {namespace} logs {name} -c {AGENT_CONTAINER}`"),
    };
    Some(match status.policy {
        PolicyState::InSync => return None,
        PolicyState::NoReport => {
            let is_new = mesh.now.duration_since(pod.created).as_secs_f64() < LEASE_DURATION.as_secs_f64();
            let is_starting = is_new && pod.phase == Phase::Pending && mesh.report(pod).is_none();
            let fix = format!("check that the pod and ctrlmesh-manager run, then read {log}");
            Cause::NoReport.on("", why, fix).error_if(!is_starting)
        }
        PolicyState::NotReady => Cause::NotReady.on(
            "",
            format!("its requests are refused: {why}"),
            format!("remove that cause; {log} has more"),
        ),
        PolicyState::OlderShard => Cause::OlderShard.on(
            "",
            format!("it has yet to be handed over: {why}"),
            format!("if this lasts, remove that cause, or `kubectl -n {namespace} delete pod {name}`"),
        ),
        PolicyState::HandingOver => {
            let fix = "if this lasts, see status.waitingFor of its ShardingConfig";
            Cause::HandingOver.on("", format!("a handover holds some of its writes: {why}"), fix).warning()
        }
        PolicyState::Rejected => {
            Cause::InvalidPolicy.on("", format!("its agent has rejected {why}"), "correct that field")
        }
        PolicyState::Behind => {
            Cause::PolicyBehind.on("", why, format!("if this lasts, read {log}")).warning()
        }
    })
}

fn stopped_writes(status: &PodStatus) -> Option<Finding> {
    let finding = match (status.writes, status.open.first()) {
        (Some(Writes::Paused), _) => {
            Cause::WritesStopped.on("", "its writes are paused", "`ctrlmesh resume`, once that is safe")
        }
        (_, Some(rule)) => {
            let breaker = rule.split('/').next().unwrap_or_default();
            let fix =
                format!("`ctrlmesh breaker reset {breaker} -n {}`, once that is safe", status.namespace);
            Cause::WritesStopped.on("", format!("the breaker {rule} is open"), fix)
        }
        _ => return None,
    };
    Some(finding.warning())
}

fn open_audit(status: &PodStatus) -> Option<Finding> {
    let rule = status.audit_open.first()?;
    let message = format!("the Audit rule {rule} would be open if it were enforced; it refuses nothing");
    let fix = "before you enforce it, read what it would refuse in the agent's log";
    Some(Cause::AuditWouldRefuse.on("", message, fix).warning())
}

/// A warning for a pod that is still a shadow although no CircuitBreaker makes it one.
fn lasting_shadow(status: &PodStatus, pod: &PodIdentity, resources: &Resources) -> Option<Finding> {
    let lasts = status.writes == Some(Writes::DryRun) && !makes_shadow(resources.breakers_for(pod));
    let message = "it is a shadow, so its writes are dry runs although no CircuitBreaker says so";
    let fix = format!("to go live, replace it with a pod that lacks the annotation {}", keys::SHADOW);
    lasts.then(|| Cause::WritesStopped.on("", message, fix).warning())
}

//! Finds meshed pods that do not enforce the policy that they should.

use ctrlmesh_api::lease::LEASE_DURATION;
use ctrlmesh_api::meshed_pod::{MeshedPod, PodRunState};
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::{WriteMode, keys, makes_shadow, title};
use ctrlmesh_api::root;
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_pod::inject::{AGENT_CONTAINER, INIT_CONTAINER};
use ctrlmesh_policy::assignment::ShardAssignment;
use ctrlmesh_policy::observed::PolicyResource;
use ctrlmesh_policy::resources::PolicyResources;
use kube::ResourceExt;

use super::finding::{DoctorFinding, FindingCause};
use super::injection::failure;
use super::policy::idle_shards;
use super::snapshot::{ClusterSnapshot, ExaminedNamespace};
use crate::status::{MeshedPodStatus, PolicySyncState, pod_status};

pub(super) fn examine(examined: &ExaminedNamespace, cluster: &ClusterSnapshot) -> Vec<DoctorFinding> {
    let (snapshot, resources) = (&examined.snapshot, examined.snapshot.resources());
    let mut findings = Vec::new();
    for (pod, assignment) in snapshot.assignments().filter(|(pod, _)| !pod.is_terminating) {
        let status = pod_status(snapshot, pod, &resources);
        let has_failed = examined.pods.iter().any(|it| it.name_any() == pod.name() && failure(it).is_some());
        let is_explained = match status.policy {
            PolicySyncState::NoReport => has_failed,
            PolicySyncState::NotReady => matches!(assignment, ShardAssignment::Undecided(_)),
            PolicySyncState::Rejected => super::policy::invalid(snapshot).next().is_some(),
            _ => false,
        };
        let misplaced = misplaced(pod, &assignment, snapshot, cluster);
        let placement = match &assignment {
            ShardAssignment::Undecided(why) => {
                let fix = "make exactly one ShardingConfig select it; `ctrlmesh shards` lists them";
                Some(FindingCause::ShardUnclear.on("", why, fix))
            }
            ShardAssignment::Unsharded if misplaced.is_none() => {
                unsharded(&pod.identity, snapshot, &resources)
            }
            _ => None,
        };
        let state = out_of_sync(pod, &status, snapshot).filter(|_| !is_explained);
        let found = [misplaced, placement, state, stopped_writes(&status)].into_iter().flatten();
        let found =
            found.chain(open_audit(&status)).chain(lasting_shadow(&status, &pod.identity, &resources));
        findings.extend(found.map(|it| DoctorFinding { object: format!("Pod/{}", pod.name()), ..it }));
    }
    findings.extend(examined.forbidden_locks.iter().map(|(account, lock)| {
        let (resource, name, home) = (lock.resource.plural(), &lock.renamed, &lock.namespace);
        FindingCause::LockForbidden.on(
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
fn misplaced(
    pod: &MeshedPod,
    assignment: &ShardAssignment,
    home: &NamespaceSnapshot,
    cluster: &ClusterSnapshot,
) -> Option<DoctorFinding> {
    fn unused_match<R: PolicyResource>(
        all: &[R],
        pod: &PodIdentity,
        other: &NamespaceSnapshot,
    ) -> Option<String> {
        let mut narrow =
            all.iter().filter(|it| it.selector().is_some_and(|it| it.requirements().next().is_some()));
        let is_idle = |it: &R| !other.pods.iter().any(|pod| pod.identity.meets(it.selector()));
        narrow.find(|it| pod.meets(it.selector()) && is_idle(it)).map(title)
    }
    let others = cluster.namespaces.iter().map(|it| &it.snapshot).chain(&cluster.others);
    others.filter(|it| it.name != home.name).find_map(|other| {
        let (resources, moved) =
            (other.resources(), PodIdentity { namespace: other.name.clone(), ..pod.identity.clone() });
        let idle = if *assignment == ShardAssignment::Unsharded { idle_shards(other) } else { Vec::new() };
        let shard = idle.into_iter().find(|it| match it.spec.root {
            Some(_) => root::targets_pod(it, &moved),
            None => moved.meets(it.selector()),
        });
        let unused_match = (shard.map(title))
            .or_else(|| unused_match(&resources.breakers, &moved, other))
            .or_else(|| unused_match(&resources.faults, &moved, other))?;
        let message = format!(
            "{unused_match} would select it, but is in namespace {}, where it selects no pod",
            other.name
        );
        Some(FindingCause::PolicyElsewhere.on(
            "",
            message,
            format!("apply that in the pod's namespace, {}", home.name),
        ))
    })
}

/// A finding for a pod that no shard selects. That is not always wrong, since an operator may be meshed only for its
/// breakers or faults.
fn unsharded(
    pod: &PodIdentity,
    snapshot: &NamespaceSnapshot,
    resources: &PolicyResources,
) -> Option<DoctorFinding> {
    let is_guarded =
        resources.breakers_for(pod).next().is_some() || resources.faults_for(pod).next().is_some();
    let fix = match snapshot.shards.is_empty() {
        true if is_guarded => return None,
        true => format!("apply a ShardingConfig in namespace {}, then replace the pod", snapshot.name),
        false => format!(
            "compare spec.selector, or a root's target, with `kubectl -n {} get pod {} --show-labels`",
            snapshot.name, pod.name
        ),
    };
    let finding = FindingCause::Unsharded.on("", "no ShardingConfig selects it, so it sees everything", fix);
    Some(finding.error_if(!is_guarded || !idle_shards(snapshot).is_empty()))
}

fn out_of_sync(
    pod: &MeshedPod,
    status: &MeshedPodStatus,
    snapshot: &NamespaceSnapshot,
) -> Option<DoctorFinding> {
    let (why, namespace, name) = (status.reason.as_ref()?, &snapshot.name, pod.name());
    let log = match pod.identity.labels.get(keys::INJECTED).map(String::as_str) {
        Some("node") if pod.phase == PodRunState::Pending => {
            format!("`kubectl -n {namespace} logs {name} -c {INIT_CONTAINER}`")
        }
        Some("node") => "the log of the DaemonSet ctrlmesh-node on the pod's node".to_owned(),
        _ => format!("`kubectl -n {namespace} logs {name} -c {AGENT_CONTAINER}`"),
    };
    Some(match status.policy {
        PolicySyncState::InSync => return None,
        PolicySyncState::NoReport => {
            let is_new =
                snapshot.now.duration_since(pod.created).as_secs_f64() < LEASE_DURATION.as_secs_f64();
            let is_starting = is_new && pod.phase == PodRunState::Pending && snapshot.report(pod).is_none();
            let fix = format!("check that the pod and ctrlmesh-manager run, then read {log}");
            FindingCause::NoReport.on("", why, fix).error_if(!is_starting)
        }
        PolicySyncState::NotReady => FindingCause::NotReady.on(
            "",
            format!("its requests are refused: {why}"),
            format!("remove that cause; {log} has more"),
        ),
        PolicySyncState::OlderShard => FindingCause::OlderShard.on(
            "",
            format!("it has yet to be handed over: {why}"),
            format!("if this lasts, remove that cause, or `kubectl -n {namespace} delete pod {name}`"),
        ),
        PolicySyncState::HandingOver => {
            let fix = "if this lasts, see status.waitingFor of its ShardingConfig";
            FindingCause::HandingOver
                .on("", format!("a handover holds some of its writes: {why}"), fix)
                .warning()
        }
        PolicySyncState::Rejected => {
            FindingCause::InvalidPolicy.on("", format!("its agent has rejected {why}"), "correct that field")
        }
        PolicySyncState::Behind => {
            FindingCause::PolicyBehind.on("", why, format!("if this lasts, read {log}")).warning()
        }
    })
}

fn stopped_writes(status: &MeshedPodStatus) -> Option<DoctorFinding> {
    let finding = match (status.writes, status.open.first()) {
        (Some(WriteMode::Paused), _) => FindingCause::WritesStopped.on(
            "",
            "its writes are paused",
            "`ctrlmesh resume`, once that is safe",
        ),
        (_, Some(rule)) => {
            let breaker = rule.split('/').next().unwrap_or_default();
            let fix =
                format!("`ctrlmesh breaker reset {breaker} -n {}`, once that is safe", status.namespace);
            FindingCause::WritesStopped.on("", format!("the breaker {rule} is open"), fix)
        }
        _ => return None,
    };
    Some(finding.warning())
}

fn open_audit(status: &MeshedPodStatus) -> Option<DoctorFinding> {
    let rule = status.audit_open.first()?;
    let message = format!("the Audit rule {rule} would be open if it were enforced; it refuses nothing");
    let fix = "before you enforce it, read what it would refuse in the agent's log";
    Some(FindingCause::AuditWouldRefuse.on("", message, fix).warning())
}

/// A warning for a pod that is still a shadow although no CircuitBreaker makes it one.
fn lasting_shadow(
    status: &MeshedPodStatus,
    pod: &PodIdentity,
    resources: &PolicyResources,
) -> Option<DoctorFinding> {
    let lasts = status.writes == Some(WriteMode::DryRun) && !makes_shadow(resources.breakers_for(pod));
    let message = "it is a shadow, so its writes are dry runs although no CircuitBreaker says so";
    let fix = format!("to go live, replace it with a pod that lacks the annotation {}", keys::SHADOW);
    lasts.then(|| FindingCause::WritesStopped.on("", message, fix).warning())
}

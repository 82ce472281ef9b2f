//! Finds pods that should have an agent and have none, and pods whose injected containers do not run.

use ctrlmesh_api::meshed_pod::{MeshedPod, PodRunState};
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::keys::{self, ENABLE_PROXY};
use ctrlmesh_api::resource::title;
use ctrlmesh_api::root;
use ctrlmesh_pod::inject::{AGENT_CONTAINER, INIT_CONTAINER};
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_wire::selector::LabelSelector;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;

use super::agent_detection::{asks_for_injection, has_agent, has_file_policy};
use super::finding::{DoctorFinding, FindingCause};
use super::snapshot::{ExaminedNamespace, WorkloadTemplate};

pub(super) fn examine(examined: &ExaminedNamespace) -> Vec<DoctorFinding> {
    let mislabelled = examined.templates.iter().filter(|it| it.is_mislabelled()).map(|it| {
        let message = format!("{ENABLE_PROXY} is on the workload itself, and its pods do not inherit it");
        FindingCause::LabelOnWorkload.on(&it.workload, message, "move it to spec.template.metadata.labels")
    });
    let resources = examined.snapshot.resources();
    let pods = examined.pods.iter().filter_map(|pod| {
        let summary = MeshedPod::read(pod);
        match has_agent(pod) {
            _ if summary.phase == PodRunState::Ended || summary.is_terminating => None,
            true => failure(pod).or_else(|| ignored_policy(pod, &summary.identity, &resources)),
            false => missing_agent(examined, pod, &summary, &resources),
        }
    });
    mislabelled.chain(pods).collect()
}

/// Why a pod has no agent, if it seems to be meant to have one.
fn missing_agent(
    examined: &ExaminedNamespace,
    pod: &Pod,
    summary: &MeshedPod,
    resources: &PolicyResources,
) -> Option<DoctorFinding> {
    let (namespace, name, workload) = (&examined.snapshot.name, summary.name(), summary.workload());
    let template = examined.templates.iter().find(|it| Some(&it.workload) == workload.as_ref());
    let own_and_template =
        || [&pod.metadata].into_iter().chain(template.and_then(|it| it.pod.metadata.as_ref()));
    let is_annotated = own_and_template().any(|it| asks_for_injection(&it.annotations));
    let namespace_allows = examined.labels.is_none() || asks_for_injection(&examined.labels);
    let label_it = format!("set the label {ENABLE_PROXY}: \"true\" in its pod template");
    let (cause, message, fix) = if own_and_template().any(|it| asks_for_injection(&it.labels))
        || (is_annotated && namespace_allows)
    {
        let message = "it has no agent, so it sees everything: it was created before it could be injected";
        (FindingCause::NotInjected, message.to_owned(), format!("kubectl -n {namespace} delete pod {name}"))
    } else if is_annotated {
        let message = format!("its annotation {ENABLE_PROXY} counts only in a namespace with that label");
        let fix = format!("kubectl label namespace {namespace} {ENABLE_PROXY}=true, then replace the pod");
        (FindingCause::NotOptedIn, message, fix)
    } else if let Some(value) = pod.labels().get(ENABLE_PROXY) {
        let message = format!("its label {ENABLE_PROXY} is {value:?}, and only \"true\" counts");
        (value != "false").then_some((FindingCause::NotOptedIn, message, label_it))?
    } else {
        let by = selecting_resource(&summary.identity, resources)
            .filter(|_| !template.is_some_and(WorkloadTemplate::is_mislabelled))?;
        (FindingCause::NotOptedIn, format!("{by} selects it, but it has no agent"), label_it)
    };
    Some(cause.on(format!("Pod/{name}"), message, fix))
}

/// The title of a resource that is plainly meant for `pod`. A resource with no selector does not count, since it is
/// meant only for meshed pods.
fn selecting_resource(pod: &PodIdentity, resources: &PolicyResources) -> Option<String> {
    let is_narrow =
        |it: &Option<LabelSelector>| it.iter().flat_map(LabelSelector::requirements).next().is_some();
    let shard = resources.shards.iter().find(|it| match it.spec.root {
        Some(_) => root::targets_pod(it, pod),
        None => is_narrow(&it.spec.selector) && pod.meets(it.spec.selector.as_ref()),
    });
    (shard.map(title))
        .or_else(|| resources.breakers_for(pod).find(|it| is_narrow(&it.spec.selector)).map(title))
        .or_else(|| resources.faults_for(pod).find(|it| is_narrow(&it.spec.selector)).map(title))
}

/// A finding if a resource selects a pod whose agent reads a policy file.
fn ignored_policy(pod: &Pod, identity: &PodIdentity, resources: &PolicyResources) -> Option<DoctorFinding> {
    let by = selecting_resource(identity, resources).filter(|_| has_file_policy(pod))?;
    let message =
        format!("{by} selects it, but its agent reads a policy file and ignores the cluster's resources");
    let fix = format!("put that in the file, or inject the pod without {}", keys::POLICY_CONFIG_MAP);
    Some(FindingCause::FilePolicy.on(format!("Pod/{}", identity.name), message, fix))
}

/// Why one of the injected containers does not run.
pub(super) fn failure(pod: &Pod) -> Option<DoctorFinding> {
    let status = pod.status.as_ref()?;
    let all = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let mut ours = all.filter(|it| it.name == INIT_CONTAINER || it.name == AGENT_CONTAINER);
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    ours.find_map(|ContainerStatus { name: container, state, last_state, .. }| {
        let state = state.as_ref()?;
        let last =
            last_state.as_ref().and_then(|it| it.terminated.as_ref()).filter(|_| state.waiting.is_some());
        let said = |message: &Option<String>| {
            let line = message.as_ref().and_then(|it| it.lines().rfind(|line| !line.trim().is_empty()));
            line.map_or(String::new(), |line| format!(": {}", line.trim()))
        };
        let (message, fix) = match state.terminated.as_ref().or(last).filter(|it| it.exit_code != 0) {
            Some(end) => (
                format!("{container} exited with {}{}", end.exit_code, said(&end.message)),
                format!("kubectl -n {namespace} logs {name} -c {container} gives the cause and the remedy"),
            ),
            None => {
                let waiting = state.waiting.as_ref()?;
                let is_stuck = |it: &&String| !matches!(it.as_str(), "PodInitializing" | "ContainerCreating");
                let reason = waiting.reason.as_ref().filter(is_stuck)?;
                let message = format!("{container} cannot start ({reason}){}", said(&waiting.message));
                (message, format!("kubectl -n {namespace} describe pod {name} says more"))
            }
        };
        Some(FindingCause::ContainerFailed.on(format!("Pod/{name}"), message, fix))
    })
}

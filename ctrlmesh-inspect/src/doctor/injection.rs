//! Finds pods that should have an agent and have none, and pods whose injected containers do not run.

use ctrlmesh_api::meshed_pod::{MeshedPod, Phase};
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::keys::{self, ENABLE_PROXY};
use ctrlmesh_api::resource::title;
use ctrlmesh_api::root;
use ctrlmesh_pod::inject::{AGENT_CONTAINER, INIT_CONTAINER};
use ctrlmesh_policy::resources::Resources;
use ctrlmesh_wire::selector::{LabelSelector, Labels};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodSpec, PodTemplateSpec};
use kube::ResourceExt;
use kube::core::ObjectMeta;

use super::{Cause, Finding, Site};

/// A workload and its pod template.
#[derive(Clone, Debug, Default)]
pub struct Template {
    /// The workload, as `Kind/name`.
    pub workload: String,
    /// The workload's own metadata, not that of its pods.
    pub metadata: ObjectMeta,
    /// The pod template.
    pub pod: PodTemplateSpec,
}

impl Template {
    /// Whether the template has been injected already, as by `ctrlmesh inject`.
    pub(super) fn has_agent(&self) -> bool {
        self.pod.spec.as_ref().is_some_and(runs_agent)
    }

    /// Whether the request for injection is on the workload and not on its pod template.
    fn is_mislabelled(&self) -> bool {
        let is_on = |metadata: &ObjectMeta| asks(&metadata.labels) || asks(&metadata.annotations);
        is_on(&self.metadata) && !self.pod.metadata.as_ref().is_some_and(is_on) && !self.has_agent()
    }
}

/// Whether a pod's requests pass through an agent.
pub fn has_agent(pod: &Pod) -> bool {
    pod.labels().contains_key(keys::INJECTED) || pod.spec.as_ref().is_some_and(runs_agent)
}

/// Whether a pod's agent reads a policy file, and not the cluster's resources.
pub(super) fn has_file_policy(pod: &Pod) -> bool {
    has_agent(pod) && !pod.labels().contains_key(keys::INJECTED)
}

fn runs_agent(spec: &PodSpec) -> bool {
    // In node mode, a pod has only the init container.
    let mut containers = spec.init_containers.iter().flatten().chain(&spec.containers);
    containers.any(|it| it.name == INIT_CONTAINER || it.name == AGENT_CONTAINER)
}

/// Whether these labels or annotations ask for injection.
fn asks(pairs: &Option<Labels>) -> bool {
    pairs.as_ref().and_then(|it| it.get(ENABLE_PROXY)).is_some_and(|it| it == "true")
}

pub(super) fn examine(site: &Site) -> Vec<Finding> {
    let mislabelled = site.templates.iter().filter(|it| it.is_mislabelled()).map(|it| {
        let message = format!("{ENABLE_PROXY} is on the workload itself, and its pods do not inherit it");
        Cause::LabelOnWorkload.on(&it.workload, message, "move it to spec.template.metadata.labels")
    });
    let resources = site.mesh.resources();
    let pods = site.pods.iter().filter_map(|pod| {
        let digest = MeshedPod::read(pod);
        match has_agent(pod) {
            _ if digest.phase == Phase::Ended || digest.is_terminating => None,
            true => failure(pod).or_else(|| ignored_policy(pod, &digest.identity, &resources)),
            false => absence(site, pod, &digest, &resources),
        }
    });
    mislabelled.chain(pods).collect()
}

/// Why a pod has no agent, if it seems to be meant to have one.
fn absence(site: &Site, pod: &Pod, digest: &MeshedPod, resources: &Resources) -> Option<Finding> {
    let (namespace, name, workload) = (&site.mesh.name, digest.name(), digest.workload());
    let template = site.templates.iter().find(|it| Some(&it.workload) == workload.as_ref());
    let wishes = || [&pod.metadata].into_iter().chain(template.and_then(|it| it.pod.metadata.as_ref()));
    let is_annotated = wishes().any(|it| asks(&it.annotations));
    let namespace_allows = site.labels.is_none() || asks(&site.labels);
    let label_it = format!("set the label {ENABLE_PROXY}: \"true\" in its pod template");
    let (cause, message, fix) = if wishes().any(|it| asks(&it.labels)) || (is_annotated && namespace_allows) {
        let message = "it has no agent, so it sees everything: it was created before it could be injected";
        (Cause::NotInjected, message.to_owned(), format!("kubectl -n {namespace} delete pod {name}"))
    } else if is_annotated {
        let message = format!("its annotation {ENABLE_PROXY} counts only in a namespace with that label");
        let fix = format!("kubectl label namespace {namespace} {ENABLE_PROXY}=true, then replace the pod");
        (Cause::NotOptedIn, message, fix)
    } else if let Some(value) = pod.labels().get(ENABLE_PROXY) {
        let message = format!("its label {ENABLE_PROXY} is {value:?}, and only \"true\" counts");
        (value != "false").then_some((Cause::NotOptedIn, message, label_it))?
    } else {
        let by = singling_out(&digest.identity, resources)
            .filter(|_| !template.is_some_and(Template::is_mislabelled))?;
        (Cause::NotOptedIn, format!("{by} selects it, but it has no agent"), label_it)
    };
    Some(cause.on(format!("Pod/{name}"), message, fix))
}

/// The title of a resource that is plainly meant for `pod`. A resource with no selector does not count, since it is
/// meant only for meshed pods.
fn singling_out(pod: &PodIdentity, resources: &Resources) -> Option<String> {
    let is_narrow =
        |it: &Option<LabelSelector>| it.iter().flat_map(LabelSelector::requirements).next().is_some();
    let shard = resources.shards.iter().find(|it| match it.spec.root {
        Some(_) => root::targets(it, pod),
        None => is_narrow(&it.spec.selector) && pod.meets(it.spec.selector.as_ref()),
    });
    (shard.map(title))
        .or_else(|| resources.breakers_for(pod).find(|it| is_narrow(&it.spec.selector)).map(title))
        .or_else(|| resources.faults_for(pod).find(|it| is_narrow(&it.spec.selector)).map(title))
}

/// A finding if a resource selects a pod whose agent reads a policy file.
fn ignored_policy(pod: &Pod, identity: &PodIdentity, resources: &Resources) -> Option<Finding> {
    let by = singling_out(identity, resources).filter(|_| has_file_policy(pod))?;
    let message =
        format!("{by} selects it, but its agent reads a policy file and ignores the cluster's resources");
    let fix = format!("put that in the file, or inject the pod without {}", keys::POLICY_CONFIG_MAP);
    Some(Cause::FilePolicy.on(format!("Pod/{}", identity.name), message, fix))
}

/// Why one of the injected containers does not run.
pub(super) fn failure(pod: &Pod) -> Option<Finding> {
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
        Some(Cause::ContainerFailed.on(format!("Pod/{name}"), message, fix))
    })
}

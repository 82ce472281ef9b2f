//! `ctrlmesh pause` and `ctrlmesh resume`: stop an operator's writes, and allow them again.

mod target;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use ctrlmesh_api::meshed_pod::{MeshedPod, PodRunState};
use ctrlmesh_api::resource::{CircuitBreaker, WriteMode, keys};
use ctrlmesh_inspect::confirmation::ExpectedChange;
use ctrlmesh_inspect::pause::{PauseSubject, breakers_with, is_pause};
use ctrlmesh_wire::selector::LabelSelector;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use self::target::{BREAKER, PauseTargetArgs};
use crate::cluster::{self, ConnectionArgs, breakers};
use crate::confirmation::{ChangeOutcome, ConfirmationArgs};
use crate::values;

/// Refuse an operator's writes, while it keeps its caches and its leadership
///
/// This adds a CircuitBreaker of its own and changes no other. It returns once every agent has confirmed.
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh pause deployment/db-operator -n operators
  ctrlmesh pause -l app=db-operator,track=canary
  ctrlmesh pause circuitbreaker/guardrails")]
pub struct PauseCommand {
    #[command(flatten)]
    target: PauseTargetArgs,
    /// The operator's leader lock, if that is a ConfigMap or Endpoints object which no resource names
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    leader_election_name: Option<String>,
    #[command(flatten)]
    confirmation: ConfirmationArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

/// Lift a pause
///
/// Name the pods as you did for `pause`. A dry run, and any other pause, stays in force.
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh resume deployment/db-operator -n operators
  ctrlmesh resume circuitbreaker/guardrails")]
pub struct ResumeCommand {
    #[command(flatten)]
    target: PauseTargetArgs,
    #[command(flatten)]
    confirmation: ConfirmationArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl PauseCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let ((client, namespace), subject) = (self.connection.connect().await?, self.target.subject());
        let selector = target::selector(&client, &namespace, &subject).await?;
        let (meshed, mut others) = pods(&client, &namespace, selector.as_ref()).await?;
        // A workload or a CircuitBreaker is known to exist, so it may be paused ahead of its pods.
        let may_be_empty = others.is_empty() && matches!(subject, PauseSubject::Object { .. });
        ensure!(
            !meshed.is_empty() || may_be_empty,
            "nothing was paused: that selects no meshed pod in namespace {namespace}; \
             `ctrlmesh doctor -n {namespace}` looks for the cause"
        );
        if selector.is_none() {
            others.clear();
        }
        let pause = subject.pause(selector, self.leader_election_name);
        let (pause, done) = put(&Api::namespaced(client.clone(), &namespace), pause).await?;

        let mut outcome = self.confirmation.wait(&client, &pause, done, ExpectedChange::Spec).await?;
        let unreached = |pod| format!("pod {pod} has no agent that follows the cluster's policy");
        outcome.blockers.extend(others.iter().map(unreached));
        outcome.notes.push(format!("`ctrlmesh resume cbk/{} -n {namespace}` lifts it", pause.name_any()));
        self.confirmation.conclude(&pause, "paused", &outcome)
    }
}

/// The names of the selected pods that have not ended: first those that a CircuitBreaker reaches, then the others.
async fn pods(
    client: &Client,
    namespace: &str,
    selector: Option<&LabelSelector>,
) -> Result<(Vec<String>, Vec<String>)> {
    let terms: Vec<_> =
        selector.into_iter().flat_map(LabelSelector::requirements).map(|it| it.to_string()).collect();
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    let pods = cluster::list(&api, cluster::labelled(&terms.join(","))).await?;
    let active = pods.iter().filter(|pod| MeshedPod::read(pod).phase != PodRunState::Ended);
    let (meshed, others): (Vec<_>, Vec<_>) =
        active.partition(|pod| pod.labels().contains_key(keys::INJECTED));
    Ok([meshed, others].map(|pods| pods.into_iter().map(ResourceExt::name_any).collect()).into())
}

/// Creates `pause`, or brings an earlier one up to date. Returns the stored object and a word for what was done.
async fn put(api: &Api<CircuitBreaker>, mut pause: CircuitBreaker) -> Result<(CircuitBreaker, &'static str)> {
    let (name, options) = (pause.name_any(), PostParams::default());
    let (written, done) = match breakers::find(api, &name).await? {
        None => (api.create(&options, &pause).await, "created"),
        Some(earlier) if !is_pause(&earlier) => {
            bail!(
                "nothing was paused: CircuitBreaker/{name} exists and is more than a pause; name the pods with -l"
            )
        }
        Some(earlier) => {
            pause.spec.leader_election_name =
                pause.spec.leader_election_name.or(earlier.spec.leader_election_name.clone());
            if earlier.spec == pause.spec && !earlier.is_disabled() {
                return Ok((earlier, "exists already"));
            }
            pause.metadata.resource_version = earlier.resource_version();
            (api.replace(&name, &options, &pause).await, "updated")
        }
    };
    let written = written.map_err(cluster::readable_error);
    Ok((written.with_context(|| format!("nothing was paused: cannot write CircuitBreaker/{name}"))?, done))
}

impl ResumeCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let ((client, namespace), subject) = (self.connection.connect().await?, self.target.subject());
        let api = Api::namespaced(client.clone(), &namespace);
        let pause = match (breakers::find(&api, &subject.pause_name()).await?.filter(is_pause), &subject) {
            (None, PauseSubject::Object { kind: BREAKER, name }) => Some(breakers::get(&api, name).await?)
                .filter(|it| it.spec.writes == WriteMode::Paused || is_pause(it)),
            (pause, _) => pause,
        };
        let Some(pause) = pause else {
            return nothing_to_lift(&client, &namespace, &subject, &self.confirmation).await;
        };
        let (lifted, done, expected) = lift(&api, pause).await?;

        let mut outcome = self.confirmation.wait(&client, &lifted, done, expected).await?;
        outcome.add_remaining_restrictions(lifted.spec.selector.as_ref());
        self.confirmation.conclude(&lifted, "resumed", &outcome)
    }
}

/// Deletes `pause` if `ctrlmesh pause` made it. Any other CircuitBreaker is set to allow writes.
async fn lift(
    api: &Api<CircuitBreaker>,
    pause: CircuitBreaker,
) -> Result<(CircuitBreaker, &'static str, ExpectedChange)> {
    let (name, resource_version) = (pause.name_any(), pause.resource_version());
    if is_pause(&pause) {
        let preconditions = Some(Preconditions { uid: pause.uid(), resource_version: None });
        let deleted = api.delete(&name, &DeleteParams { preconditions, ..DeleteParams::default() }).await;
        deleted
            .map_err(cluster::readable_error)
            .with_context(|| format!("cannot delete CircuitBreaker/{name}"))?;
        return Ok((pause, "deleted", ExpectedChange::Removal));
    }
    // The patch applies only to the version that was read, so that a `DryRun` set meanwhile is not lost.
    let change =
        json!({"metadata": {"resourceVersion": resource_version}, "spec": {"writes": WriteMode::Allowed}});
    let expected = if pause.is_disabled() { ExpectedChange::Removal } else { ExpectedChange::Spec };
    Ok((breakers::patch(api, &name, change).await?, "set to writes: Allowed", expected))
}

/// Reports on a resume that found no pause. That is no failure, unless something else still pauses the pods.
async fn nothing_to_lift(
    client: &Client,
    namespace: &str,
    subject: &PauseSubject,
    confirmation: &ConfirmationArgs,
) -> Result<ExitCode> {
    let mut pause = subject.pause(target::selector(client, namespace, subject).await?, None);
    pause.metadata.namespace = Some(namespace.to_owned());
    let mut outcome = confirmation.wait(client, &pause, "does not exist", ExpectedChange::Removal).await?;
    outcome.add_remaining_restrictions(pause.spec.selector.as_ref());
    confirmation.conclude(&pause, "resumed", &outcome)
}

impl ChangeOutcome {
    /// Notes the other CircuitBreakers that still pause the selected pods, or make their writes dry runs.
    fn add_remaining_restrictions(&mut self, selector: Option<&LabelSelector>) {
        let namespace = &self.snapshot.name;
        self.blockers.extend(breakers_with(&self.snapshot, WriteMode::Paused, selector).iter().map(|name| {
            format!("CircuitBreaker/{name} still pauses writes; `ctrlmesh resume cbk/{name} -n {namespace}` lifts that")
        }));
        let dry_runs = breakers_with(&self.snapshot, WriteMode::DryRun, selector);
        self.notes
            .extend(dry_runs.iter().map(|name| format!("CircuitBreaker/{name} still makes writes dry runs")));
    }
}

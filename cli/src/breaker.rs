//! `ctrlmesh breaker`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use ctrlmesh_api::inspect::Awaited;
use ctrlmesh_api::resource::{CircuitBreaker, TriggerPolicy, Writes, keys};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::cluster::{self, Connection};
use crate::uptake::Patience;
use crate::values;

/// Act on a CircuitBreaker
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh breaker reset guardrails -n operators")]
pub struct Breaker {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    Reset(Reset),
}

/// Close a CircuitBreaker's breakers and fill its buckets, in every pod
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh breaker reset guardrails -n operators
  ctrlmesh breaker reset guardrails --timeout 2m -o json")]
struct Reset {
    /// The CircuitBreaker
    #[arg(value_parser = values::name)]
    name: String,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    connection: Connection,
}

impl Breaker {
    pub async fn run(self) -> Result<ExitCode> {
        let Action::Reset(Reset { name, patience, connection }) = self.action;
        let (client, namespace) = connection.connect().await?;
        let api = Api::namespaced(client.clone(), &namespace);
        if get(&api, &name).await?.is_disabled() {
            bail!(
                "CircuitBreaker/{name} is switched off, so no agent has it; remove its label {}",
                keys::DISABLE_BREAKER
            );
        }
        let reset = json!({"metadata": {"annotations": {keys::RESET: Timestamp::now().to_string()}}});
        let breaker = patch(&api, &name, reset).await?;
        let mut outcome = patience.wait(&client, &breaker, "reset", Awaited::Reset).await?;

        let rules = breaker.spec.rate_limitings.iter();
        let forced = rules.filter(|it| it.trigger_policy == Some(TriggerPolicy::ForceOpened));
        outcome.notes.extend(
            forced.map(|it| format!("rule {} stays open: its triggerPolicy is ForceOpened", it.name)),
        );
        if breaker.spec.writes == Writes::Paused {
            outcome
                .notes
                .push(format!("writes stay paused until `ctrlmesh resume cbk/{name} -n {namespace}`"));
        }
        patience.conclude(&breaker, "reset", &outcome)
    }
}

/// The CircuitBreaker `name`, if there is one.
pub async fn find(api: &Api<CircuitBreaker>, name: &str) -> Result<Option<CircuitBreaker>> {
    match api.get(name).await.map_err(cluster::plain) {
        Err(error) if cluster::code(&error) == Some(404) => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read CircuitBreaker/{name}")),
    }
}

/// As [`find`], with an error that names those that there are.
pub async fn get(api: &Api<CircuitBreaker>, name: &str) -> Result<CircuitBreaker> {
    if let Some(breaker) = find(api, name).await? {
        return Ok(breaker);
    }
    let others = cluster::list(api, ListParams::default()).await.unwrap_or_default();
    let hint = match others.iter().map(ResourceExt::name_any).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "pick the operator's with -n".to_owned(),
        names => format!("it has {names}"),
    };
    bail!("namespace {} has no CircuitBreaker {name:?}; {hint}", api.namespace().unwrap_or_default())
}

/// Changes it by a JSON merge patch.
pub async fn patch(api: &Api<CircuitBreaker>, name: &str, change: Value) -> Result<CircuitBreaker> {
    let patched = api.patch(name, &PatchParams::default(), &Patch::Merge(change)).await;
    patched.map_err(cluster::plain).with_context(|| format!("cannot change CircuitBreaker/{name}"))
}

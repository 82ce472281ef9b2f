//! `ctrlmesh breaker`: resets a CircuitBreaker in every pod.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use ctrlmesh_api::resource::{CircuitBreaker, TriggerPolicy, Writes, keys};
use ctrlmesh_inspect::uptake::Awaited;
use ctrlmesh_policy::breaker::{backlog_word, takes_backlog};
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
  ctrlmesh breaker reset guardrails --backlog 200 --rule deletes
  ctrlmesh breaker reset guardrails --timeout 2m -o json")]
struct Reset {
    /// The CircuitBreaker
    #[arg(value_parser = values::name)]
    name: String,
    /// Also allow this many objects beyond the bucket, in each pod, for the next hour
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    backlog: Option<u32>,
    /// The rule that gets the backlog [default: every rule that has one bucket for all objects]
    #[arg(long, value_name = "NAME", requires = "backlog")]
    rule: Option<String>,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    connection: Connection,
}

impl Breaker {
    pub async fn run(self) -> Result<ExitCode> {
        let Action::Reset(Reset { name, backlog, rule, patience, connection }) = self.action;
        let (client, namespace) = connection.connect().await?;
        let api = Api::namespaced(client.clone(), &namespace);
        let breaker = get(&api, &name).await?;
        if breaker.is_disabled() {
            bail!(
                "CircuitBreaker/{name} is switched off, so no agent has it; remove its label {}",
                keys::DISABLE_BREAKER
            );
        }
        let mut value = Timestamp::now().to_string();
        if let Some(tokens) = backlog {
            check_backlog(&breaker, rule.as_deref())?;
            value = format!("{value} {}", backlog_word(rule.as_deref(), tokens));
        }
        let reset = json!({"metadata": {"annotations": {keys::RESET: value}}});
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

/// Fails unless the named `rule` of `breaker` can take a backlog or, if none is named, unless some rule can.
fn check_backlog(breaker: &CircuitBreaker, rule: Option<&str>) -> Result<()> {
    let rules = breaker.spec.rate_limitings.iter().filter(|it| takes_backlog(it));
    let (names, name): (Vec<_>, _) = (rules.map(|it| it.name.as_str()).collect(), breaker.name_any());
    match rule {
        _ if names.is_empty() => bail!(
            "CircuitBreaker/{name} has no rule that can take a backlog: that needs Normal or LimiterOnly, without perObject"
        ),
        Some(rule) if !names.contains(&rule) => {
            bail!(
                "CircuitBreaker/{name} has no rule {rule:?} that can take a backlog; it has {}",
                names.join(", ")
            )
        }
        Some(rule) if rule.contains(char::is_whitespace) => {
            bail!(
                "a backlog cannot name a rule with a space in its name; leave out --rule to allow it to every rule"
            )
        }
        _ => Ok(()),
    }
}

/// The CircuitBreaker `name`, if there is one.
pub async fn find(api: &Api<CircuitBreaker>, name: &str) -> Result<Option<CircuitBreaker>> {
    match api.get(name).await.map_err(cluster::plain) {
        Err(error) if cluster::code(&error) == Some(404) => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read CircuitBreaker/{name}")),
    }
}

/// The CircuitBreaker `name`. If there is none, the error names those that exist.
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

/// Applies a JSON merge patch to the CircuitBreaker `name`.
pub async fn patch(api: &Api<CircuitBreaker>, name: &str, change: Value) -> Result<CircuitBreaker> {
    let patched = api.patch(name, &PatchParams::default(), &Patch::Merge(change)).await;
    patched.map_err(cluster::plain).with_context(|| format!("cannot change CircuitBreaker/{name}"))
}

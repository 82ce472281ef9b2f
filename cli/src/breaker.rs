//! `ctrlmesh breaker`: resets a CircuitBreaker in every pod.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use ctrlmesh_api::resource::{CircuitBreaker, TriggerPolicy, WriteMode, keys};
use ctrlmesh_inspect::confirmation::ExpectedChange;
use ctrlmesh_policy::breaker::{backlog_word, takes_backlog};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::cluster::{ConnectionArgs, breakers};
use crate::confirmation::ConfirmationArgs;
use crate::values;

/// Act on a CircuitBreaker
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh breaker reset guardrails -n operators")]
pub struct BreakerCommand {
    #[command(subcommand)]
    action: BreakerSubcommand,
}

#[derive(Subcommand)]
enum BreakerSubcommand {
    Reset(ResetCommand),
}

/// Close a CircuitBreaker's breakers and fill its buckets, in every pod
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh breaker reset guardrails -n operators
  ctrlmesh breaker reset guardrails --backlog 200 --rule deletes
  ctrlmesh breaker reset guardrails --timeout 2m -o json")]
struct ResetCommand {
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
    confirmation: ConfirmationArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl BreakerCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let BreakerSubcommand::Reset(ResetCommand { name, backlog, rule, confirmation, connection }) =
            self.action;
        let (client, namespace) = connection.connect().await?;
        let api = Api::namespaced(client.clone(), &namespace);
        let breaker = breakers::get(&api, &name).await?;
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
        let breaker = breakers::patch(&api, &name, reset).await?;
        let mut outcome = confirmation.wait(&client, &breaker, "reset", ExpectedChange::Reset).await?;

        let rules = breaker.spec.rate_limitings.iter();
        let forced = rules.filter(|it| it.trigger_policy == Some(TriggerPolicy::ForceOpened));
        outcome.notes.extend(
            forced.map(|it| format!("rule {} stays open: its triggerPolicy is ForceOpened", it.name)),
        );
        if breaker.spec.writes == WriteMode::Paused {
            outcome
                .notes
                .push(format!("writes stay paused until `ctrlmesh resume cbk/{name} -n {namespace}`"));
        }
        confirmation.conclude(&breaker, "reset", &outcome)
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

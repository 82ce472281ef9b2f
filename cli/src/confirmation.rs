//! Waits until the agents have confirmed a change to a CircuitBreaker, and prints how far they got.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use ctrlmesh_api::resource::{CircuitBreaker, GoDuration};
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_inspect::confirmation::{ExpectedChange, PodConfirmation, confirmations};
use kube::{Client, ResourceExt};
use serde_json::json;

use crate::cluster::{self, Poller};
use crate::output::{self, BAD, GOOD, OutputFormat, WARNING, count, sanitize};

const FIRST_POLL_DELAY: Duration = Duration::from_millis(200);
const MAX_POLL_DELAY: Duration = Duration::from_secs(2);

/// The flags of a command that changes a CircuitBreaker.
#[derive(Args)]
pub struct ConfirmationArgs {
    /// How long to wait for every agent to confirm; after that the change stands, and the exit status is 1
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    timeout: GoDuration,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
}

/// What came of a change to a CircuitBreaker.
pub struct ChangeOutcome {
    /// The namespace as it was last seen.
    pub snapshot: NamespaceSnapshot,
    /// Whether each selected pod has confirmed the change.
    pub pods: Vec<PodConfirmation>,
    /// What the person should know.
    pub notes: Vec<String>,
    /// What keeps the change from having its intended effect. Any of these makes the command fail.
    pub blockers: Vec<String>,
}

impl ConfirmationArgs {
    /// Prints what was `done` to `breaker`, then waits until every agent has confirmed it or the time is up.
    pub async fn wait(
        &self,
        client: &Client,
        breaker: &CircuitBreaker,
        done: &str,
        expected: ExpectedChange,
    ) -> Result<ChangeOutcome> {
        let (name, namespace) = (breaker.name_any(), breaker.namespace().unwrap_or_default());
        if self.output == OutputFormat::Text {
            output::print(&format!("CircuitBreaker/{name} {done} in namespace {namespace}\n"))?;
        }
        let (mut poller, mut delay) = (Poller::new(Some(self.timeout.get())), FIRST_POLL_DELAY);
        loop {
            let snapshots = poller.read(async || cluster::snapshots(client, Some(&namespace)).await).await;
            let snapshot =
                snapshots.context("the change is made, but cannot be confirmed")?.pop().unwrap_or_default();
            let pods = confirmations(&snapshot, breaker, expected);
            let left = poller.time_left();
            if left.is_zero() || pods.iter().all(|it| it.pending.is_none()) {
                return Ok(ChangeOutcome { snapshot, pods, notes: Vec::new(), blockers: Vec::new() });
            }
            tokio::time::sleep(delay.min(left)).await;
            delay = (delay * 2).min(MAX_POLL_DELAY);
        }
    }

    /// Prints `outcome` and returns the exit status. `state` is a word for the pods that have confirmed, such as
    /// "paused".
    pub fn conclude(
        &self,
        breaker: &CircuitBreaker,
        state: &str,
        outcome: &ChangeOutcome,
    ) -> Result<ExitCode> {
        let ChangeOutcome { snapshot, pods, notes, blockers } = outcome;
        let confirmed: Vec<_> =
            pods.iter().filter(|it| it.pending.is_none()).map(|it| it.pod.as_str()).collect();
        let is_complete = confirmed.len() == pods.len() && blockers.is_empty();
        if self.output == OutputFormat::Json {
            output::print_json(&json!({
                "namespace": snapshot.name, "breaker": breaker.name_any(), "complete": is_complete,
                "pods": pods, "obstacles": blockers, "notes": notes,
            }))?;
        } else {
            let mut lines = Vec::new();
            if pods.is_empty() {
                lines.push("no running pod is selected, so there is none to wait for".to_owned());
            } else if !confirmed.is_empty() && blockers.is_empty() {
                lines.push(format!(
                    "{GOOD}{state} in {}:{GOOD:#} {}",
                    count(confirmed.len(), "pod"),
                    confirmed.join(", ")
                ));
            } else if !confirmed.is_empty() {
                lines.push(format!("taken up by {}", confirmed.join(", ")));
            }
            let pending = pods.iter().filter_map(|it| Some((&it.pod, it.pending.as_ref()?)));
            lines.extend(
                pending.map(|(pod, why)| format!("{BAD}not confirmed:{BAD:#} pod {pod}: {}", sanitize(why))),
            );
            lines.extend(blockers.iter().map(|it| format!("{BAD}not {state}:{BAD:#} {}", sanitize(it))));
            lines.extend(notes.iter().map(|it| format!("{WARNING}note:{WARNING:#} {}", sanitize(it))));
            output::print(&(lines.join("\n") + "\n"))?;
        }
        Ok(if is_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

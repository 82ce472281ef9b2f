//! Waits until the agents have confirmed a change to a CircuitBreaker, and prints how far they got.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use ctrlmesh_api::resource::{CircuitBreaker, GoDuration};
use ctrlmesh_control::namespace::Namespace;
use ctrlmesh_inspect::uptake::{Awaited, Uptake, uptake};
use kube::{Client, ResourceExt};
use serde_json::json;

use crate::cluster;
use crate::output::{self, BAD, DOUBTFUL, Format, GOOD, count, tame};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The flags of a command that changes a CircuitBreaker.
#[derive(Args)]
pub struct Patience {
    /// How long to wait for every agent to confirm; after that the change stands, and the exit status is 1
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    timeout: GoDuration,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

/// What came of a change to a CircuitBreaker.
pub struct Outcome {
    /// The namespace as it was last seen.
    pub mesh: Namespace,
    /// Whether each selected pod has confirmed the change.
    pub pods: Vec<Uptake>,
    /// What the person should know.
    pub notes: Vec<String>,
    /// What keeps the change from having its intended effect. Any of these makes the command fail.
    pub obstacles: Vec<String>,
}

impl Patience {
    /// Prints what was `done` to `breaker`, then waits until every agent has confirmed it or the time is up.
    pub async fn wait(
        &self,
        client: &Client,
        breaker: &CircuitBreaker,
        done: &str,
        awaited: Awaited,
    ) -> Result<Outcome> {
        let (name, namespace) = (breaker.name_any(), breaker.namespace().unwrap_or_default());
        if self.output == Format::Text {
            output::print(&format!("CircuitBreaker/{name} {done} in namespace {namespace}\n"))?;
        }
        let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let meshes = cluster::meshes(client, Some(&namespace)).await;
            let mesh =
                meshes.context("the change is made, but cannot be confirmed")?.pop().unwrap_or_default();
            let pods = uptake(&mesh, breaker, awaited);
            let left = self.timeout.get().saturating_sub(start.elapsed());
            if left.is_zero() || pods.iter().all(|it| it.pending.is_none()) {
                return Ok(Outcome { mesh, pods, notes: Vec::new(), obstacles: Vec::new() });
            }
            tokio::time::sleep(pause.min(left)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Prints `outcome` and returns the exit status. `state` is a word for the pods that have confirmed, such as
    /// "paused".
    pub fn conclude(&self, breaker: &CircuitBreaker, state: &str, outcome: &Outcome) -> Result<ExitCode> {
        let Outcome { mesh, pods, notes, obstacles } = outcome;
        let confirmed: Vec<_> =
            pods.iter().filter(|it| it.pending.is_none()).map(|it| it.pod.as_str()).collect();
        let is_complete = confirmed.len() == pods.len() && obstacles.is_empty();
        if self.output == Format::Json {
            output::print_json(&json!({
                "namespace": mesh.name, "breaker": breaker.name_any(), "complete": is_complete,
                "pods": pods, "obstacles": obstacles, "notes": notes,
            }))?;
        } else {
            let mut lines = Vec::new();
            if pods.is_empty() {
                lines.push("no running pod is selected, so there is none to wait for".to_owned());
            } else if !confirmed.is_empty() && obstacles.is_empty() {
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
                pending.map(|(pod, why)| format!("{BAD}not confirmed:{BAD:#} pod {pod}: {}", tame(why))),
            );
            lines.extend(obstacles.iter().map(|it| format!("{BAD}not {state}:{BAD:#} {}", tame(it))));
            lines.extend(notes.iter().map(|it| format!("{DOUBTFUL}note:{DOUBTFUL:#} {}", tame(it))));
            output::print(&(lines.join("\n") + "\n"))?;
        }
        Ok(if is_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

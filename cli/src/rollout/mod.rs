//! `ctrlmesh rollout`: shows a rollout, and gives it commands through an annotation on its root.

mod view;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use ctrlmesh_api::resource::{GoDuration, RolloutPhase, ShardingConfig, keys};
use ctrlmesh_control::rollout::{Command, Order};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use self::view::View;
use crate::cluster::{self, Connection};
use crate::output::{self, Format};
use crate::values;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Follow, approve or stop the rollout of a new revision
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh rollout status -n operators --watch
  ctrlmesh rollout promote -n operators
  ctrlmesh rollout abort db-root -n operators")]
pub struct Rollout {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show the phase, each shard's revision, and the last check
    #[command(after_help = "\
Examples:
  ctrlmesh rollout status -n operators
  ctrlmesh rollout status db-root -n operators --watch --timeout 30m")]
    Status {
        /// Wait until it ends or needs approval; the exit status is 1 if it was rolled back
        #[arg(short, long)]
        watch: bool,
        /// How long to watch; after that the exit status is 1 [default: no limit]
        #[arg(long, value_name = "DURATION", requires = "watch")]
        timeout: Option<GoDuration>,
        #[command(flatten)]
        subject: Subject,
    },
    /// Approve the shard that waits, and go on to the next
    #[command(after_help = "\
Examples:
  ctrlmesh rollout promote -n operators
  ctrlmesh rollout promote db-root -n operators --full")]
    Promote {
        /// Update all remaining shards, one after another, with no analysis or approval
        #[arg(long)]
        full: bool,
        #[command(flatten)]
        instruction: Instruction,
    },
    /// Pause the new revision's writes, and go back to the stable one
    #[command(after_help = "\
Examples:
  ctrlmesh rollout abort -n operators")]
    Abort(Instruction),
    /// Start again with the revision that was rolled back
    #[command(after_help = "\
Examples:
  ctrlmesh rollout retry -n operators")]
    Retry(Instruction),
}

/// The arguments that pick a rollout, which every subcommand has.
#[derive(Args)]
struct Subject {
    /// The root ShardingConfig [default: the namespace's only one with a rollout]
    #[arg(value_parser = values::name)]
    root: Option<String>,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

/// The arguments of a subcommand that gives a rollout a command.
#[derive(Args)]
struct Instruction {
    /// How long to wait for the manager to act; after that the command stands, and the exit status is 1
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    timeout: GoDuration,
    #[command(flatten)]
    subject: Subject,
}

impl Rollout {
    pub async fn run(self) -> Result<ExitCode> {
        match self.action {
            Action::Status { watch: false, subject, .. } => {
                let (client, namespace) = subject.connection.connect().await?;
                subject.read(&client, &namespace).await?.print(subject.output).map(|()| ExitCode::SUCCESS)
            }
            Action::Status { timeout, subject, .. } => subject.watch(timeout.map(|it| it.get())).await,
            Action::Promote { full: true, instruction } => instruction.give(|_| Order::PromoteFully).await,
            Action::Promote { instruction, .. } => instruction.give(Order::Promote).await,
            Action::Abort(instruction) => instruction.give(|_| Order::Abort).await,
            Action::Retry(instruction) => instruction.give(|_| Order::Retry).await,
        }
    }
}

impl Subject {
    async fn read(&self, client: &Client, namespace: &str) -> Result<View> {
        View::read(client, namespace, self.root.as_deref()).await
    }

    async fn watch(&self, timeout: Option<Duration>) -> Result<ExitCode> {
        let (client, namespace) = self.connection.connect().await?;
        let (start, mut last) = (Instant::now(), String::new());
        loop {
            let view = self.read(&client, &namespace).await?;
            let is_late = timeout.is_some_and(|timeout| start.elapsed() >= timeout);
            if view.rests_in().is_some() || is_late {
                view.print(self.output)?;
                return match view.rests_in() {
                    Some(RolloutPhase::RolledBack) => Ok(ExitCode::FAILURE),
                    Some(_) => Ok(ExitCode::SUCCESS),
                    None => bail!("the time is up; the rollout goes on"),
                };
            }
            if self.output == Format::Text && view.headline() != last {
                last = view.headline();
                output::print(&format!("{last}\n"))?;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl Instruction {
    /// Sends a command and waits for the manager to act on it. `order` is called with the shard whose turn it is.
    async fn give(self, order: impl FnOnce(String) -> Order) -> Result<ExitCode> {
        let Self { timeout, subject } = self;
        let (client, namespace) = subject.connection.connect().await?;
        let (view, start) = (subject.read(&client, &namespace).await?, Instant::now());
        let command = view.command(order)?;
        let (root, annotation) = (view.root.name_any(), command.encode(Timestamp::now()));
        send(&Api::namespaced(client.clone(), &namespace), &root, &annotation).await?;
        loop {
            let view = subject.read(&client, &namespace).await?;
            if view.root.annotations().get(keys::ROLLOUT) != Some(&annotation) {
                bail!(
                    "another command has replaced this one; see `ctrlmesh rollout status {root} -n {namespace}`"
                );
            }
            if view.status.observed_command.as_ref() == Some(&annotation) {
                view.print(subject.output)?;
                return conclude(&command, &view);
            }
            if start.elapsed() >= timeout.get() {
                bail!(
                    "the manager has not acted yet, and will when it runs; to stop writes now, use `ctrlmesh pause -n \
                     {namespace} -l {}={}`",
                    keys::REVISION,
                    command.revision
                );
            }
            tokio::time::sleep(POLL_INTERVAL / 4).await;
        }
    }
}

async fn send(api: &Api<ShardingConfig>, root: &str, annotation: &str) -> Result<()> {
    let change = Patch::Merge(json!({"metadata": {"annotations": {keys::ROLLOUT: annotation}}}));
    let patched = api.patch_metadata(root, &PatchParams::default(), &change).await;
    patched
        .map(drop)
        .map_err(cluster::plain)
        .with_context(|| format!("cannot annotate ShardingConfig/{root}"))
}

/// Fails unless `command` had its effect. The rollout may have ended, or given way to another, while the command was
/// on its way.
fn conclude(command: &Command, view: &View) -> Result<ExitCode> {
    let status = &view.status;
    let has_failed = matches!(status.phase, RolloutPhase::RollingBack | RolloutPhase::RolledBack);
    let is_obeyed = match command.order {
        Order::Abort => has_failed && status.new_revision.as_ref() == Some(&command.revision),
        _ => {
            !has_failed
                && *status.new_revision.as_ref().unwrap_or(&status.stable_revision) == command.revision
        }
    };
    if !is_obeyed {
        bail!("the rollout of revision {} had moved on when the command arrived", command.revision);
    }
    Ok(ExitCode::SUCCESS)
}

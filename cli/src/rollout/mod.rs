//! `ctrlmesh rollout`: shows a rollout, and gives it commands through an annotation on its root.

mod view;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use ctrlmesh_api::resource::{GoDuration, RolloutPhase, ShardingConfig, keys};
use ctrlmesh_control::rollout::{ManualRolloutCommand, RolloutAction};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use self::view::RolloutView;
use crate::cluster::{self, ConnectionArgs, Poller};
use crate::output::{self, OutputFormat};
use crate::values;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Follow, approve or stop the rollout of a new revision
#[derive(Args)]
#[command(after_help = "\
Examples:
  ctrlmesh rollout status -n operators --watch
  ctrlmesh rollout promote -n operators
  ctrlmesh rollout abort db-root -n operators")]
pub struct RolloutCommand {
    #[command(subcommand)]
    action: RolloutSubcommand,
}

#[derive(Subcommand)]
enum RolloutSubcommand {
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
        rollout: RolloutArgs,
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
        args: RolloutActionArgs,
    },
    /// Pause the new revision's writes, and go back to the stable one
    #[command(after_help = "\
Examples:
  ctrlmesh rollout abort -n operators")]
    Abort(RolloutActionArgs),
    /// Start again with the revision that was rolled back
    #[command(after_help = "\
Examples:
  ctrlmesh rollout retry -n operators")]
    Retry(RolloutActionArgs),
}

/// The arguments that pick a rollout, which every subcommand has.
#[derive(Args)]
struct RolloutArgs {
    /// The root ShardingConfig [default: the namespace's only one with a rollout]
    #[arg(value_parser = values::name)]
    root: Option<String>,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    #[command(flatten)]
    connection: ConnectionArgs,
}

/// The arguments of a subcommand that gives a rollout a command.
#[derive(Args)]
struct RolloutActionArgs {
    /// How long to wait for the manager to act; after that the command stands, and the exit status is 1
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    timeout: GoDuration,
    #[command(flatten)]
    rollout: RolloutArgs,
}

impl RolloutCommand {
    pub async fn run(self) -> Result<ExitCode> {
        match self.action {
            RolloutSubcommand::Status { watch: false, rollout, .. } => {
                let (client, namespace) = rollout.connection.connect().await?;
                rollout.read(&client, &namespace).await?.print(rollout.output).map(|()| ExitCode::SUCCESS)
            }
            RolloutSubcommand::Status { timeout, rollout, .. } => {
                rollout.watch(timeout.map(|it| it.get())).await
            }
            RolloutSubcommand::Promote { full: true, args } => {
                args.send_and_wait(|_| RolloutAction::PromoteFully).await
            }
            RolloutSubcommand::Promote { args, .. } => args.send_and_wait(RolloutAction::Promote).await,
            RolloutSubcommand::Abort(args) => args.send_and_wait(|_| RolloutAction::Abort).await,
            RolloutSubcommand::Retry(args) => args.send_and_wait(|_| RolloutAction::Retry).await,
        }
    }
}

impl RolloutArgs {
    async fn read(&self, client: &Client, namespace: &str) -> Result<RolloutView> {
        RolloutView::read(client, namespace, self.root.as_deref()).await
    }

    async fn watch(&self, timeout: Option<Duration>) -> Result<ExitCode> {
        let (client, namespace) = self.connection.connect().await?;
        let (mut poller, mut last) = (Poller::new(timeout), String::new());
        loop {
            let view = poller.read(async || self.read(&client, &namespace).await).await?;
            if view.resting_phase().is_some() || poller.time_left().is_zero() {
                view.print(self.output)?;
                return match view.resting_phase() {
                    Some(RolloutPhase::RolledBack) => Ok(ExitCode::FAILURE),
                    Some(_) => Ok(ExitCode::SUCCESS),
                    None => bail!("the time is up; the rollout goes on"),
                };
            }
            if self.output == OutputFormat::Text && view.headline() != last {
                last = view.headline();
                output::print(&format!("{last}\n"))?;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl RolloutActionArgs {
    /// Sends a command and waits for the manager to act on it. `action` is called with the shard whose turn it is.
    async fn send_and_wait(self, action: impl FnOnce(String) -> RolloutAction) -> Result<ExitCode> {
        let Self { timeout, rollout } = self;
        let (client, namespace) = rollout.connection.connect().await?;
        let (view, mut poller) = (rollout.read(&client, &namespace).await?, Poller::new(Some(timeout.get())));
        let command = view.command(action)?;
        let (root, annotation) = (view.root.name_any(), command.encode(Timestamp::now()));
        send(&Api::namespaced(client.clone(), &namespace), &root, &annotation).await?;
        loop {
            let view = poller.read(async || rollout.read(&client, &namespace).await).await;
            let view = view.context("the command is given, but cannot be confirmed")?;
            if view.root.annotations().get(keys::ROLLOUT) != Some(&annotation) {
                bail!(
                    "another command has replaced this one; see `ctrlmesh rollout status {root} -n {namespace}`"
                );
            }
            if view.status.observed_command.as_ref() == Some(&annotation) {
                view.print(rollout.output)?;
                return conclude(&command, &view);
            }
            if poller.time_left().is_zero() {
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
        .map_err(cluster::readable_error)
        .with_context(|| format!("cannot annotate ShardingConfig/{root}"))
}

/// Fails unless `command` had its effect. The rollout may have ended, or given way to another, while the command was
/// on its way.
fn conclude(command: &ManualRolloutCommand, view: &RolloutView) -> Result<ExitCode> {
    let status = &view.status;
    let has_failed = matches!(status.phase, RolloutPhase::RollingBack | RolloutPhase::RolledBack);
    let took_effect = match command.action {
        RolloutAction::Abort => has_failed && status.new_revision.as_ref() == Some(&command.revision),
        _ => {
            !has_failed
                && *status.new_revision.as_ref().unwrap_or(&status.stable_revision) == command.revision
        }
    };
    if !took_effect {
        bail!("the rollout of revision {} had moved on when the command arrived", command.revision);
    }
    Ok(ExitCode::SUCCESS)
}

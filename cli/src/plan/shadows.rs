//! What `plan` and `adopt` share: the operator, the flags for its shadows, and the progress line.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use ctrlmesh_api::resource::{GoDuration, keys};
use ctrlmesh_plan::shadow::OperatorSetup;
use ctrlmesh_plan_runner::{PlanRunner, PlanSettings};
use ctrlmesh_pod::inject::POLICY_KEY;
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_wire::host::host_name;
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::{self, ConnectionArgs};
use crate::output::sanitize;
use crate::values;

/// How often progress is printed where it cannot be overwritten, as in the log of a CI job.
const LOG_INTERVAL: Duration = Duration::from_secs(15);
/// Progress is not wrapped, since only the last line could be overwritten.
const OVERWRITE: &str = "\r\x1b[K\x1b[?7l";
const WRAP_AGAIN: &str = "\x1b[?7h";

/// The operator, and how its shadows are run.
#[derive(Args)]
pub struct ShadowArgs {
    /// The operator: deployment/NAME or statefulset/NAME
    #[arg(value_name = "KIND/NAME", value_parser = workload)]
    workload: (&'static str, String),
    /// How long the shadows may take to start and settle
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: GoDuration,
    /// For how long a shadow must do nothing new
    #[arg(long, value_name = "DURATION", default_value = "20s")]
    pub settle: GoDuration,
    /// An outside host that the shadows may call. Those calls are real
    #[arg(long, value_name = "HOST", value_parser = host)]
    allow_host: Vec<String>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl ShadowArgs {
    /// Connects, and reads the workload and the policy that it runs under.
    pub async fn read_operator(&self) -> Result<(Client, OperatorSetup)> {
        ensure!(self.settle.get() >= Duration::from_secs(1), "--settle must be at least 1s");
        ensure!(self.timeout.get() > self.settle.get(), "--timeout must be longer than --settle");
        let ((client, namespace), (kind, name)) = (self.connection.connect().await?, &self.workload);
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{}s/{name}", kind.to_lowercase());
        let workload = cluster::get(&client, &path).await?;
        let workload = workload.with_context(|| {
            format!("namespace {namespace} has no {kind} {name}; pick the operator's with -n")
        })?;
        let policy =
            match workload["spec"]["template"]["metadata"]["annotations"][keys::POLICY_CONFIG_MAP].as_str() {
                Some(name) => policy_in_config_map(&client, &namespace, &values::name(name)?).await?,
                None => {
                    cluster::snapshots(&client, Some(&namespace)).await?.pop().unwrap_or_default().resources()
                }
            };
        Ok((client, OperatorSetup { workload, policy }))
    }

    /// A runner that shows its progress on standard error, and removes its shadows on SIGINT or SIGTERM.
    pub fn runner(&self, client: Client) -> Result<PlanRunner<'static>> {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let settings = PlanSettings {
            settle: self.settle.get(),
            timeout: self.timeout.get(),
            allowed_hosts: self.allow_host.clone(),
        };
        let interrupt = async move {
            tokio::select! {
                _ = interrupt.recv() => clear_progress(),
                _ = terminate.recv() => clear_progress(),
            }
        };
        let mut printed = None::<Instant>;
        let progress = move |line: &str| {
            // Progress that cannot be shown is no reason to stop.
            if stderr().is_terminal() {
                let _ = write!(stderr(), "{OVERWRITE}{}{WRAP_AGAIN}", sanitize(line));
            } else if printed.is_none_or(|it| it.elapsed() >= LOG_INTERVAL) {
                let _ = writeln!(stderr(), "{}", sanitize(line));
                printed = Some(Instant::now());
            }
        };
        Ok(PlanRunner { client, settings, progress: Box::new(progress), interrupt: Box::pin(interrupt) })
    }
}

/// Takes the progress line off a terminal.
pub fn clear_progress() {
    if stderr().is_terminal() {
        let _ = write!(stderr(), "{OVERWRITE}{WRAP_AGAIN}");
    }
}

fn workload(text: &str) -> Result<(&'static str, String)> {
    let kinds = [("Deployment", "deploy"), ("StatefulSet", "sts")];
    values::kind_and_name(text, &kinds)?.context("write deployment/NAME or statefulset/NAME")
}

fn host(text: &str) -> Result<String> {
    host_name(text).context("write a host's name or address, with no scheme or port")
}

async fn policy_in_config_map(client: &Client, namespace: &str, name: &str) -> Result<PolicyResources> {
    let stored = cluster::get(client, &format!("/api/v1/namespaces/{namespace}/configmaps/{name}"))
        .await?
        .unwrap_or_default();
    let file = stored["data"][POLICY_KEY]
        .as_str()
        .with_context(|| format!("ConfigMap {name} has no {POLICY_KEY}"))?;
    let policy =
        ctrlmesh_policy::load(file.as_bytes()).map_err(|problems| anyhow!("ConfigMap {name}: {problems}"))?;
    Ok(policy.with_default_namespace(namespace))
}

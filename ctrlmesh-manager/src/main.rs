//! The manager, which is ctrlmesh's control plane. Running pods do not depend on it.
//!
//! Every replica serves [`health`], its [`metrics`] and the admission [`webhook`]s. Only the one that wins the [`election`] runs
//! the [`controller`] and the [`labeller`]. This crate does the reading and writing, through [`apiserver`]. The
//! decisions are in [`ctrlmesh_control`], which does no I/O. Whatever takes longer with a larger policy runs on
//! other [`threads`] than the probes and the election.
//!
//! The unit tests need no cluster. They run on a paused clock against the in-memory `apiserver::fake`.

mod apiserver;
mod clock;
mod controller;
mod election;
mod health;
mod labeller;
mod listener;
mod metrics;
mod options;
mod threads;
mod webhook;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::election::LeaderElection;
use crate::health::ReplicaReadiness;
use crate::metrics::ManagerMetrics;
use crate::options::ManagerOptions;
use crate::threads::on_own_thread;

/// How long webhooks are still served after SIGTERM, while the Service stops sending calls here.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(5);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = match ManagerOptions::try_parse() {
        Ok(options) => options,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(mistake) => {
            let text = mistake.to_string();
            let summary: Vec<_> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
            eprintln!("ctrlmesh-manager: {} (see --help)", summary.join(" ").trim_start_matches("error: "));
            return ExitCode::from(2);
        }
    };
    options.start_logging();
    match run(options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ctrlmesh-manager: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: ManagerOptions) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;
    let client = connect().await?;

    let prometheus = controller::PrometheusClient::new(options.prometheus_url.as_ref())?;
    let (readiness, metrics) = (Arc::new(ReplicaReadiness::default()), Arc::new(ManagerMetrics::default()));
    let mut election = LeaderElection::new(&client, &options.namespace, readiness.gate("the apiserver"));
    let admin = listener::bind(options.admin_port).await?;
    let serves_webhooks = !options.no_webhooks;
    if serves_webhooks {
        let ready = readiness.gate("the webhooks' certificate");
        webhook::start(&client, options.webhook_server(), ready, metrics.clone()).await?;
    }
    tokio::spawn(health::serve(admin, readiness, metrics.clone()));

    info!(version = env!("CARGO_PKG_VERSION"), webhooks = serves_webhooks, "started");
    let lead = || {
        let (client, prometheus, labelling) = (client.clone(), prometheus.clone(), options.labelling.clone());
        let metrics = metrics.clone();
        on_own_thread(async move || {
            controller::run(client, prometheus, &labelling, serves_webhooks, metrics).await
        })
    };
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        never = election.run(lead) => match never {},
    }
    election.release().await;
    if serves_webhooks {
        tokio::time::sleep(SHUTDOWN_DELAY).await;
    }
    info!("stopped");
    Ok(())
}

async fn connect() -> anyhow::Result<Client> {
    // These errors repeat their causes, so only their own text is kept.
    let config = kube::Config::infer().await.map_err(|error| {
        anyhow::anyhow!("cannot find a cluster; run in a pod, or set KUBECONFIG: {error}")
    })?;
    Client::try_from(config).map_err(|error| anyhow::anyhow!("cannot use the cluster's credentials: {error}"))
}

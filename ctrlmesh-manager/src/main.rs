//! The control plane. Running pods do not depend on it.
//!
//! Every replica serves [`health`] and the webhooks. Only the one that wins the [`election`] runs the
//! [`controller`].

mod controller;
mod election;
mod health;
mod labeller;
mod options;
mod templates;
mod webhook;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use kube::Client;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::election::Election;
use crate::health::Readiness;
use crate::options::Options;

/// How long webhooks are still served after SIGTERM, while the Service stops sending calls here.
const LINGER: Duration = Duration::from_secs(5);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = match Options::try_parse() {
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

async fn run(options: Options) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;
    let client = connect().await?;

    let prometheus = controller::Prometheus::new(options.prometheus_url.as_ref())?;
    let readiness = Arc::new(Readiness::default());
    let mut election = Election::new(&client, &options.namespace, readiness.gate("the apiserver"));
    let admin = health::bind(options.admin_port).await?;
    let serves_webhooks = !options.no_webhooks;
    if serves_webhooks {
        webhook::start(&client, &options, readiness.gate("the webhooks' certificate")).await?;
    }
    tokio::spawn(health::serve(admin, readiness));

    info!(version = env!("CARGO_PKG_VERSION"), webhooks = serves_webhooks, "started");
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        never = election.run(|| controller::run(client.clone(), prometheus.clone(), &options.labelling, serves_webhooks)) => match never {},
    }
    election.resign().await;
    if serves_webhooks {
        tokio::time::sleep(LINGER).await;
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

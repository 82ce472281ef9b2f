//! Node mode: one privileged process serves every meshed pod of its node.
//!
//! The main thread keeps the [`roster`] of pods and finds each one's [`sandbox`]. Each pod then gets a [`worker`]:
//! a thread in the pod's network namespace, which does there what a sidecar would. In an upgrade, the workers of
//! the old and the new agent agree on a [`handover`].

mod handover;
mod process;
mod roster;
mod sandbox;
mod worker;

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use ctrlmesh_api::installation::Endpoint;
use ctrlmesh_api::request::escape;
use ctrlmesh_init::{Apiserver, resolve};
use http::{Response, StatusCode};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use self::roster::Roster;
use self::sandbox::Finder;
use crate::body::Body;
use crate::inbound::listen;
use crate::policy::cluster::client::Client;
use crate::policy::cluster::watch;
use crate::upstream::{Dialer, Upstream};
use crate::{admin, metrics, options};

const TIDY_INTERVAL: Duration = Duration::from_secs(5);

/// What all of an agent's pods have in common.
struct Node {
    options: options::Node,
    /// As pods dial it.
    apiserver: Vec<Endpoint>,
    /// Has a state directory for each pod, named by its UID.
    states: PathBuf,
    finder: Finder,
    /// In milliseconds since 1970. Of two agents, the later one serves.
    started: u64,
    stopping: CancellationToken,
}

pub async fn run(options: options::Node) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;
    process::prepare();

    let own_way = resolve(&[Apiserver::in_cluster()?])?;
    let dialer = Dialer::new(&own_way, &options.service_account_dir.join("ca.crt"))?;
    let client = Client::new(Arc::new(Upstream::new(dialer)), options.service_account_dir.join("token"));
    let pods = format!("spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed", options.node_name);
    let pods = format!("/api/v1/pods?fieldSelector={}", escape(&pods));
    let admin = listen::everywhere(options.admin_port)?;
    let roster = Arc::new(Roster::new(Node::open(options, own_way)?));
    let shown = roster.clone();
    tokio::spawn(admin::serve(admin, move |path, _| route(&shown, path)));
    info!(version = env!("CARGO_PKG_VERSION"), "serving");

    let tidy = async {
        loop {
            tokio::time::sleep(TIDY_INTERVAL).await;
            roster.sweep();
            process::give_memory_back();
        }
    };
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = watch::follow(&client, "pods", &pods, |change| roster.take(change)) => {}
        () = tidy => {}
    }
    info!("stopping");
    roster.stop().await;
    info!("stopped");
    Ok(())
}

impl Node {
    fn open(options: options::Node, own_way: Vec<Endpoint>) -> anyhow::Result<Self> {
        let (states, kubelet) = (options.state_dir.join("pods"), &options.kubelet_pods_dir);
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&states);
        created.with_context(|| format!("cannot create {}", states.display()))?;
        fs::read_dir(kubelet)
            .with_context(|| format!("cannot read --kubelet-pods-dir {}", kubelet.display()))?;
        Ok(Self {
            apiserver: if options.apiserver.is_empty() { own_way } else { resolve(&options.apiserver)? },
            states,
            finder: Finder::new(&options.cgroup_root)?,
            started: SystemTime::UNIX_EPOCH.elapsed()?.as_millis().try_into()?,
            stopping: CancellationToken::new(),
            options,
        })
    }
}

fn route(roster: &Roster, path: &str) -> Response<Body> {
    match path {
        "/healthz" => admin::text(StatusCode::OK, "ok"),
        "/readyz" => match roster.readiness() {
            Ok(()) => admin::text(StatusCode::OK, "ok"),
            Err(reason) => admin::text(StatusCode::SERVICE_UNAVAILABLE, &reason),
        },
        "/metrics" => {
            let pods = roster.served();
            let labelled = pods.iter().map(|pod| {
                let identity = pod.policy.pod();
                (vec![("namespace", identity.namespace), ("pod", identity.name)], &**pod)
            });
            admin::typed(metrics::CONTENT_TYPE, metrics::render(labelled).ok())
        }
        _ => admin::not_found(),
    }
}

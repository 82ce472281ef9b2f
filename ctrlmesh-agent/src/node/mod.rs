//! Node mode: one privileged process serves every meshed pod of its node.
//!
//! The main thread keeps the [`roster`] of pods. Each has an [`attendant`] there, which finds its [`sandbox`] when the
//! [`lookout`] says to look. The pod then gets a [`worker`]: a thread in its network namespace, which does there what a
//! sidecar would. In an upgrade, the workers of the old and the new agent agree on a [`handover`].

mod attendant;
mod handover;
mod lookout;
mod roster;
mod sandbox;
mod worker;

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use ctrlmesh_init::{Apiserver, resolve};
use ctrlmesh_pod::installation::Endpoint;
use ctrlmesh_policy::budget::Limits;
use ctrlmesh_wire::request::escape;
use http::{Response, StatusCode};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::info;

use self::lookout::Lookout;
use self::roster::Roster;
use self::sandbox::Finder;
use crate::body::Body;
use crate::budget::Allowance;
use crate::inbound::listen;
use crate::policy::cluster::client::Client;
use crate::policy::cluster::watch;
use crate::upstream::{Dialer, Upstream};
use crate::{admin, descriptors, metrics, options};

const TIDY_INTERVAL: Duration = Duration::from_secs(5);

/// What all of an agent's pods have in common.
struct Node {
    options: options::Node,
    /// As pods dial it.
    apiserver: Vec<Endpoint>,
    /// Has a state directory for each pod, named by its UID.
    states: PathBuf,
    finder: Finder,
    lookout: Lookout,
    allowance: Allowance,
    /// In milliseconds since 1970. Of two agents, the later one serves.
    started: u64,
    stopping: CancellationToken,
    /// The attendants, and the workers' threads.
    work: TaskTracker,
}

pub async fn run(options: options::Node) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;

    let own_way = resolve(&[Apiserver::in_cluster()?])?;
    let dialer = Dialer::home(&own_way, &options.service_account_dir.join("ca.crt"), None)?;
    let client = Client::new(Arc::new(Upstream::new(dialer)), options.service_account_dir.join("token"));
    let pods = format!("spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed", options.node_name);
    let pods = format!("/api/v1/pods?fieldSelector={}", escape(&pods));
    let admin = listen::everywhere(options.admin_port)?;
    let node = Arc::new(Node::open(options, own_way)?);
    let roster = Arc::new(Roster::new(node.clone()));
    let shown = roster.clone();
    tokio::spawn(admin::serve(admin, move |path, _| route(shown.clone(), path.to_owned())));
    info!(version = env!("CARGO_PKG_VERSION"), "serving");

    let tidy = async {
        loop {
            tokio::time::sleep(TIDY_INTERVAL).await;
            roster.sweep();
        }
    };
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = watch::follow(&client, "pods", &pods, |change| roster.take(change)) => {}
        () = node.lookout.run() => {}
        () = tidy => {}
    }
    info!("stopping");
    // The pods' redirects stay, so they fail closed until the next agent.
    node.stopping.cancel();
    node.work.close();
    node.work.wait().await;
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
        let limits = Limits {
            requests: options.pod_requests.into(),
            unread_bytes: u64::from(options.pod_unread_mib) << 20,
            spooled_bytes: u64::from(options.pod_spool_mib) << 20,
        };
        Ok(Self {
            apiserver: if options.apiserver.is_empty() { own_way } else { resolve(&options.apiserver)? },
            states,
            finder: Finder::new(&options.cgroup_root)?,
            lookout: Lookout::new(),
            allowance: Allowance { limits, descriptors: descriptors::limit() as u64 },
            started: SystemTime::UNIX_EPOCH.elapsed()?.as_millis().try_into()?,
            stopping: CancellationToken::new(),
            work: TaskTracker::new(),
            options,
        })
    }
}

async fn route(roster: Arc<Roster>, path: String) -> Response<Body> {
    match path.as_str() {
        "/healthz" => admin::text(StatusCode::OK, "ok"),
        "/readyz" => match roster.readiness() {
            Ok(()) => admin::text(StatusCode::OK, "ok"),
            Err(reason) => admin::text(StatusCode::SERVICE_UNAVAILABLE, &reason),
        },
        "/metrics" => admin::typed(metrics::CONTENT_TYPE, metrics::render(roster.readings().await).ok()),
        _ => admin::not_found(),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! The node agent's main loop, and its admin endpoints.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ctrlmesh_init::{ApiserverAddress, resolve};
use ctrlmesh_pod::kubeconfig::ServerAddress;
use ctrlmesh_wire::request::escape;
use http::{Response, StatusCode};
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use super::context::NodeContext;
use super::pod_registry::PodRegistry;
use crate::body::ResponseBody;
use crate::inbound::listen;
use crate::kube::client::KubeClient;
use crate::kube::watch;
use crate::upstream::{Dialer, Resolver, Upstream};
use crate::{admin, metrics, options};

/// How often the state directories of pods that have gone are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Serves the node's meshed pods until SIGTERM or SIGINT, and then drains them.
pub async fn run(options: options::NodeOptions) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot listen for SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot listen for SIGINT")?;

    let own_endpoints = resolve(&[ApiserverAddress::in_cluster()?])?;
    let dialer = Dialer::home(&own_endpoints, &options.service_account_dir.join("ca.crt"), None)?;
    let names =
        own_endpoints.iter().map(|it| ServerAddress { host: it.host.clone(), port: it.address.port() });
    let names = BTreeSet::from_iter(names.filter(|it| it.address().is_none()));
    let dialer = dialer.following(names.into_iter().collect(), Arc::new(Resolver::new(None, &[])));
    let client = KubeClient::new(Arc::new(Upstream::new(dialer)), options.service_account_dir.join("token"));
    let pods = format!("spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed", options.node_name);
    let pods = format!("/api/v1/pods?fieldSelector={}", escape(&pods));
    let admin = listen::everywhere(options.admin_port)?;
    let node = Arc::new(NodeContext::open(options, own_endpoints)?);
    let registry = Arc::new(PodRegistry::new(node.clone()));
    let shown = registry.clone();
    tokio::spawn(admin::serve(admin, move |request| route(shown.clone(), request.uri.path().to_owned())));
    info!(version = env!("CARGO_PKG_VERSION"), "serving");

    let sweep = async {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            registry.sweep();
        }
    };
    let take_change = |change| async { registry.apply(change) };
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = watch::follow(&client, "pods", &pods, take_change) => {}
        () = node.cgroup_watcher.run() => {}
        () = sweep => {}
    }
    info!("stopping");
    // The pods' redirects stay, so they fail closed until the next agent.
    node.stopping.cancel();
    node.work.close();
    node.work.wait().await;
    info!("stopped");
    Ok(())
}

async fn route(registry: Arc<PodRegistry>, path: String) -> Response<ResponseBody> {
    match path.as_str() {
        "/healthz" => admin::text(StatusCode::OK, "ok"),
        "/readyz" => match registry.readiness() {
            Ok(()) => admin::text(StatusCode::OK, "ok"),
            Err(reason) => admin::text(StatusCode::SERVICE_UNAVAILABLE, &reason),
        },
        "/metrics" => admin::typed(metrics::CONTENT_TYPE, metrics::render(registry.readings().await).ok()),
        _ => admin::not_found(),
    }
}

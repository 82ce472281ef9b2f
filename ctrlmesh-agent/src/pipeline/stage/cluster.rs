//! Decides which cluster a call is for, and records what the reply says about that cluster's health.

use std::sync::Arc;
use std::time::Duration;

use ctrlmesh_pod::gateway::{Gateway, PREFIX_HEADER};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::cluster::read_version;
use ctrlmesh_wire::request::QueryString;
use http::{HeaderName, StatusCode};
use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;

use crate::call::{Call, CallResult, UpstreamRoute};
use crate::cluster_health::ClusterHealthTable;
use crate::clusters::{ClusterTable, RemoteConnection};

const VERSION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_VERSION_BYTES: usize = 16 << 10;

/// Gives the call its route, and takes a gateway's prefix off its path.
pub fn route(
    clusters: &ClusterTable,
    call: &mut Call,
    caller: Option<&RemoteConnection>,
) -> Result<(), Refusal> {
    let header = call.header(const { HeaderName::from_static(PREFIX_HEADER) });
    if header.is_none() && !clusters.is_on() {
        return Ok(());
    }
    let named = header
        .filter(|it| !it.is_empty())
        .map(Gateway::of_header)
        .transpose()
        .map_err(Refusal::BadRequest)?;
    let uri = call.head.uri().clone();
    let (route, inner) = clusters.route(&call.route, caller, named.as_ref(), uri.path())?;
    if let Some(path) = inner {
        call.set_target(&path, &QueryString::new(uri.query().unwrap_or_default()))?;
    }
    call.route = route;
    Ok(())
}

/// Fails if the call could not be sent. That a gateway answers says nothing of a cluster that it has failed to reach.
pub async fn reach(call: &mut Call) -> Result<(), Refusal> {
    let UpstreamRoute { upstream, cluster, prefix, health, .. } = &*call.route;
    upstream.reach().await?;
    if !prefix.is_empty() && health.as_ref().is_some_and(|health| health.is_missed(cluster)) {
        let mut ask = call.lookup_call("/version", &QueryString::default(), "application/json")?;
        let status = Box::pin(ask.send()).await?.status();
        if is_outage(status) {
            return Err(Refusal::Unreachable(format!("its gateway answered {status}")));
        }
    }
    Ok(())
}

fn is_outage(status: StatusCode) -> bool {
    matches!(status, StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE)
}

/// Records what the call's `outcome` says about the health of its cluster.
pub fn observe(call: &Call, outcome: &CallResult) {
    let UpstreamRoute { cluster, prefix, health: Some(health), .. } = &*call.route else { return };
    match outcome.as_ref().map(http::Response::status) {
        Ok(status) if status.is_success() && health.reached(cluster) => learn_version(call, health.clone()),
        Ok(status) if is_outage(status) && !prefix.is_empty() => {
            health.missed(cluster, format!("its gateway answered {status}"));
        }
        Err(Refusal::Unreachable(why)) => health.missed(cluster, why.clone()),
        _ => {}
    }
}

/// Asks as the caller: the agent has no credentials for other clusters, and some answer nobody without.
fn learn_version(call: &Call, health: Arc<ClusterHealthTable>) {
    let Ok(mut ask) = call.lookup_call("/version", &QueryString::default(), "application/json") else {
        return;
    };
    let learn = async move {
        let reply =
            Limited::new(ask.send().await.ok()?.into_body(), MAX_VERSION_BYTES).collect().await.ok()?;
        health.runs(&ask.route.cluster, read_version(&reply.to_bytes())?);
        Some(())
    };
    tokio::spawn(timeout(VERSION_TIMEOUT, learn));
}

#[cfg(test)]
mod tests;

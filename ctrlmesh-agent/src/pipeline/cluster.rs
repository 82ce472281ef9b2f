//! Settles which cluster a call is for, and notes what its outcome says of that cluster.

use std::sync::Arc;
use std::time::Duration;

use ctrlmesh_pod::gateway::{Gateway, PREFIX_HEADER};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::cluster::read_version;
use ctrlmesh_wire::request::Query;
use http::{HeaderName, StatusCode};
use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;

use super::call::Call;
use super::{Outcome, forward};
use crate::clusters::Caller;
use crate::pod::Pod;

const VERSION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_VERSION_BYTES: usize = 16 << 10;

/// Gives the call its route, and takes a gateway's prefix off its path.
pub fn enter(pod: &Pod, call: &mut Call, caller: Option<&Caller>) -> Result<(), Refusal> {
    let header = call.header(const { HeaderName::from_static(PREFIX_HEADER) });
    if header.is_none() && !pod.clusters.is_on() {
        return Ok(());
    }
    let named = header
        .filter(|it| !it.is_empty())
        .map(Gateway::of_header)
        .transpose()
        .map_err(Refusal::BadRequest)?;
    let uri = call.head.uri().clone();
    let (route, inner) = pod.clusters.route(pod, caller, named.as_ref(), uri.path())?;
    if let Some(path) = inner {
        call.set_target(&path, &Query::new(uri.query().unwrap_or_default()))?;
    }
    call.route = Some(Arc::new(route));
    Ok(())
}

/// Whether the call could be sent. That a gateway can be reached says nothing of a cluster that it has failed to reach.
pub async fn reach(pod: &Pod, call: &mut Call) -> Result<(), Refusal> {
    call.upstream(pod).reach().await?;
    if call
        .route
        .as_ref()
        .is_some_and(|it| !it.prefix.is_empty() && pod.clusters.sightings.is_missed(&it.cluster))
    {
        let mut ask = call.aside("/version", &Query::default(), "application/json")?;
        let status = Box::pin(forward::exchange(pod, &mut ask)).await?.status();
        if is_outage(status) {
            return Err(Refusal::Unreachable(format!("its gateway answered {status}")));
        }
    }
    Ok(())
}

fn is_outage(status: StatusCode) -> bool {
    matches!(status, StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE)
}

pub fn observe(pod: &Pod, call: &Call, outcome: &Outcome) {
    let Some(route) = &call.route else { return };
    let (sightings, cluster) = (&pod.clusters.sightings, route.cluster.as_str());
    match outcome.as_ref().map(http::Response::status) {
        Ok(status) if status.is_success() && sightings.reached(cluster) => learn_version(pod, call, cluster),
        Ok(status) if is_outage(status) && !route.prefix.is_empty() => {
            sightings.missed(cluster, format!("its gateway answered {status}"));
        }
        Err(Refusal::Unreachable(why)) => sightings.missed(cluster, why.clone()),
        _ => {}
    }
}

/// Asks as the caller: the agent has no credentials for other clusters, and some answer nobody without.
fn learn_version(pod: &Pod, call: &Call, cluster: &str) {
    let Ok(mut ask) = call.aside("/version", &Query::default(), "application/json") else { return };
    let (upstream, sightings, cluster) =
        (call.upstream(pod).clone(), pod.clusters.sightings.clone(), cluster.to_owned());
    let learn = async move {
        let head = ask.outer_head().ok()?.unwrap_or(ask.head);
        let reply = upstream.send(&head, &mut ask.payload).await.ok()?;
        let reply = Limited::new(reply.into_body(), MAX_VERSION_BYTES).collect().await.ok()?;
        sightings.runs(&cluster, read_version(&reply.to_bytes())?);
        Some(())
    };
    tokio::spawn(timeout(VERSION_TIMEOUT, learn));
}

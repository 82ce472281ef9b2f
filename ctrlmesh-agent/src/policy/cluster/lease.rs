//! Renews the pod's Lease with the agent's report, and reads the manager's orders there.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ctrlmesh_api::report::{AgentLease, RENEW_INTERVAL, Report};
use ctrlmesh_api::resource::Tally;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::Link;
use super::client::Retry;

/// How soon what nothing announces is noticed: new orders, a new leader, a sleeping window's end.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two writes, however fast the report changes.
const LEAST_INTERVAL: Duration = Duration::from_millis(200);
const SIGN_OFF_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn keep(link: Arc<Link>) {
    let mut retry = Retry::new(format!("renew Lease {}", link.lease));
    let mut published = None;
    loop {
        match step(&link, &mut published).await {
            Ok(()) => retry.succeeded(),
            Err(error) => {
                retry.failed(&error).await;
                continue;
            }
        }
        sleep(LEAST_INTERVAL).await;
        let _ = timeout(POLL_INTERVAL - LEAST_INTERVAL, link.pod.policy.news.notified()).await;
    }
}

async fn step(link: &Link, published: &mut Option<(Report, Instant)>) -> Result<()> {
    if published.is_none() || !link.pod.policy.has_started() {
        exchange(link, None).await?;
    }
    let (report, now) = (link.report(), Instant::now());
    if published.as_ref().is_none_or(|(last, at)| *last != report || now - *at >= RENEW_INTERVAL) {
        exchange(link, Some(&renewal(link, &report))).await?;
        *published = Some((report, now));
    }
    Ok(())
}

pub async fn sign_off(link: &Link) {
    let report = Report { stopped: true, leader: false, ..link.report() };
    let renewal = renewal(link, &report);
    let sent = timeout(SIGN_OFF_TIMEOUT, link.client.open(&path(link), Some(&renewal))).await;
    if !matches!(sent, Ok(Ok(_))) {
        warn!(lease = link.lease, "cannot report that the agent has stopped; its Lease will lapse");
    }
}

fn renewal(link: &Link, report: &Report) -> Value {
    let tally = Some(Tally::of(&link.pod.metrics.activity()));
    AgentLease::renewal(&Report { tally, ..report.clone() }, Timestamp::now())
}

async fn exchange(link: &Link, patch: Option<&Value>) -> Result<()> {
    if let Some(lease) = AgentLease::read(&link.client.fetch(&path(link), patch).await?) {
        link.pod.leadership().recall(lease.report.into_iter().flat_map(|report| report.locks));
        link.take_orders(lease.orders);
    }
    Ok(())
}

fn path(link: &Link) -> String {
    format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}?fieldManager=ctrlmesh-agent",
        link.namespace, link.lease
    )
}

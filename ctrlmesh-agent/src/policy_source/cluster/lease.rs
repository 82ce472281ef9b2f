//! Renews the pod's Lease with the agent's report, and reads the manager's orders there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ctrlmesh_api::lease::RENEW_INTERVAL;
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::report::AgentReport;
use ctrlmesh_policy::breaker::BucketLevelReport;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tracing::{error, warn};

use super::link::ManagerLink;
use crate::kube::client::Backoff;

/// How often the agent looks for changes that nothing announces: new orders, a new leader, a sleeping window's end.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two writes, however fast the report changes, unless a request waits for one.
const MIN_INTERVAL: Duration = Duration::from_millis(200);
/// For so long after each step of a handover, the agent polls for the next at [`MIN_INTERVAL`].
const EAGERNESS: Duration = Duration::from_secs(20);
const SIGN_OFF_TIMEOUT: Duration = Duration::from_secs(2);

/// The Lease as the agent last saw it. It is forgotten after a failure, since a renewal may or may not have been applied.
struct LastSeenLease {
    lease: AgentLease,
    published: Option<(AgentReport, Instant)>,
    /// When its orders or its drift last changed.
    stirred: Instant,
}

pub async fn keep(link: Arc<ManagerLink>) {
    let mut retry = Backoff::new(format!("renew Lease {}", link.lease));
    let mut known = None;
    loop {
        let now = match step(&link, known.take()).await {
            Ok(now) => known.insert(now),
            Err(error) => {
                retry.failed(&error).await;
                continue;
            }
        };
        retry.succeeded();
        let pause = async {
            sleep(MIN_INTERVAL).await;
            if !now.expects_orders() || now.stirred.elapsed() > EAGERNESS {
                let _ = timeout(POLL_INTERVAL - MIN_INTERVAL, link.pod.report_changed.notified()).await;
            }
        };
        tokio::select! {
            () = pause => {}
            () = link.pod.breakers.report_wanted() => {}
        }
    }
}

async fn step(link: &ManagerLink, known: Option<LastSeenLease>) -> Result<LastSeenLease> {
    let mut known = match known {
        Some(mut known) if known.expects_orders() => {
            known.learn(exchange(link, None).await?);
            known
        }
        Some(known) => known,
        None => {
            LastSeenLease { lease: exchange(link, None).await?, published: None, stirred: Instant::now() }
        }
    };
    let (report, now) = (link.report(), Instant::now());
    if known.published.as_ref().is_none_or(|(last, at)| *last != report || now - *at >= RENEW_INTERVAL)
        || link.pod.breakers.is_report_due()
    {
        let levels = link.pod.breakers.begin_report(&link.pod.policy.resources().breakers);
        let renewal = renewal(link, &known.lease, &report, &levels);
        known.learn(exchange(link, Some(&renewal)).await?);
        link.pod.breakers.confirm_report(levels);
        if let Some(fence) = &link.pod.fence {
            fence.renewed(&report.handover, now);
        }
        known.published = Some((report, now));
    }
    Ok(known)
}

impl LastSeenLease {
    fn learn(&mut self, lease: AgentLease) {
        let drift = |lease: &AgentLease| lease.report.as_ref().and_then(|report| report.drift.clone());
        if (&lease.orders, drift(&lease)) != (&self.lease.orders, drift(&self.lease)) {
            self.stirred = Instant::now();
        }
        if lease.report.is_none() {
            self.published = None;
        }
        self.lease = lease;
    }

    /// Whether to poll for orders. At other times, new ones are noticed when the next renewal fails with a conflict.
    fn expects_orders(&self) -> bool {
        let AgentLease { report: Some(report), orders: Some(orders), .. } = &self.lease else { return true };
        report.not_ready.is_some() || report.drift.is_some() || !orders.fence.is_open()
    }
}

pub async fn send_final_report(link: &ManagerLink) {
    if let Some(fence) = &link.pod.fence {
        fence.lock().close();
    }
    let attempt = async || {
        let lease = exchange(link, None).await?;
        let report = AgentReport { stopped: true, leader: false, ..link.report() };
        let renewal = renewal(
            link,
            &lease,
            &report,
            &link.pod.breakers.begin_report(&link.pod.policy.resources().breakers),
        );
        link.client.open(&path(link), Some(&renewal)).await
    };
    // The manager may be writing its orders at this very moment.
    let tries = async { attempt().await.is_ok() || attempt().await.is_ok() || attempt().await.is_ok() };
    if timeout(SIGN_OFF_TIMEOUT, tries).await != Ok(true) {
        warn!(lease = link.lease, "cannot report that the agent has stopped; its Lease will lapse");
    }
}

fn renewal(
    link: &ManagerLink,
    lease: &AgentLease,
    report: &AgentReport,
    levels: &BucketLevelReport,
) -> Value {
    let activity = link.pod.metrics.activity();
    let (tally, recent) = (Some(activity.tally()), Some(link.pod.metrics.recent(&activity)));
    lease.renewal(
        &AgentReport { request_counts: tally, recent, buckets: levels.levels.clone(), ..report.clone() },
        Timestamp::now(),
    )
}

/// Gets or patches the Lease, and carries out its orders.
async fn exchange(link: &ManagerLink, patch: Option<&Value>) -> Result<AgentLease> {
    let lease = AgentLease::read(&link.client.fetch(&path(link), patch).await?);
    let lease = lease.context("it is not a Lease that ctrlmesh-manager has made")?;
    link.pod.leadership.lock().recall(lease.report.iter().flat_map(|report| report.locks.iter().cloned()));
    if lease.report.as_ref().is_some_and(|report| report.leader_for_life) {
        link.pod.leadership.lock().recall_leading_for_life();
    }
    let delay = link.pod.fence.as_ref().map(|fence| fence.lock().delay_before(&lease));
    if let Some(delay) = delay.filter(|it| !it.is_zero()) {
        sleep(delay).await;
    }
    if let Err(error) = link.pod.policy.apply_orders(&lease, &link.pod.relists) {
        error!(error = format!("{error:#}"), "cannot carry out the manager's orders");
    }
    link.levels.lock().workload.clone_from(&lease.workload);
    link.pass_on_levels();
    Ok(lease)
}

fn path(link: &ManagerLink) -> String {
    format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}?fieldManager=ctrlmesh-agent",
        link.namespace, link.lease
    )
}

//! Leader election on a Lease.
//!
//! A rival's Lease has expired once it has gone unchanged for its duration by our own clock, so the replicas'
//! clocks need not agree.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::health::Gate;

const LEASE_NAME: &str = "ctrlmesh-manager";
const LEASE_SECONDS: u16 = 15;
/// A leader that has not renewed for this long stops, well before a rival may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    /// The Lease's version when it was last read, and when that version was first seen.
    observed: Option<(Option<String>, Instant)>,
    /// Dropped once the apiserver has answered.
    unreached: Option<Gate>,
}

impl Election {
    pub fn new(client: &Client, namespace: &str, unreached: Gate) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity = format!("{}_{:016x}", host.trim(), RandomState::new().hash_one(std::process::id()));
        Self {
            leases: Api::namespaced(client.clone(), namespace),
            identity,
            observed: None,
            unreached: Some(unreached),
        }
    }

    /// Runs `work` whenever this replica leads, and drops it as soon as it does not.
    pub async fn run<F: Future<Output = Infallible>>(&mut self, work: impl Fn() -> F) -> Infallible {
        loop {
            let asked = Instant::now();
            if self.claim_by(asked + RENEW_DEADLINE).await == Some(true) {
                info!(identity = self.identity, "leading");
                tokio::select! {
                    biased;
                    () = self.keep(asked) => warn!("no longer leading"),
                    never = work() => match never {},
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Lets another replica take over at once. If this fails, it does so when the Lease expires.
    pub async fn resign(self) {
        let release = async {
            let mut lease = self.leases.get(LEASE_NAME).await?;
            if lease.spec.get_or_insert_default().holder_identity.take_if(|it| *it == self.identity).is_some()
            {
                self.leases.replace(LEASE_NAME, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if !matches!(timeout(RETRY_INTERVAL, release).await, Ok(Ok(()))) {
            warn!("cannot release the leader's Lease; it will expire");
        }
    }

    /// Renews the Lease until it is lost.
    async fn keep(&mut self, mut renewed: Instant) {
        loop {
            let deadline = renewed + RENEW_DEADLINE;
            tokio::time::sleep_until(deadline.min(Instant::now() + RETRY_INTERVAL)).await;
            let asked = Instant::now();
            if asked >= deadline {
                return;
            }
            match self.claim_by(deadline).await {
                Some(true) => renewed = asked,
                Some(false) => return,
                None => {}
            }
        }
    }

    /// Whether the Lease is ours, if that could be found out in time.
    async fn claim_by(&mut self, deadline: Instant) -> Option<bool> {
        let error = match timeout_at(deadline, self.claim()).await {
            Ok(Ok(is_ours)) => {
                self.unreached = None;
                return Some(is_ours);
            }
            // Someone else wrote first; the next read tells who.
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => return None,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the apiserver did not answer".to_owned(),
        };
        warn!(
            error,
            lease = LEASE_NAME,
            "cannot take part in the election; check --namespace and the manager's RBAC"
        );
        None
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        let mut lease = self.leases.get_opt(LEASE_NAME).await?.unwrap_or_default();
        let version = lease.metadata.resource_version.clone();
        self.observed.take_if(|(known, _)| *known != version);
        let unchanged_for =
            self.observed.get_or_insert_with(|| (version.clone(), Instant::now())).1.elapsed();

        let spec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        let holder = spec.holder_identity.replace(self.identity.clone()).unwrap_or_default();
        if holder != self.identity {
            if !holder.is_empty() && unchanged_for < Duration::from_secs(LEASE_SECONDS.into()) {
                return Ok(false);
            }
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(LEASE_SECONDS.into());
        lease.metadata.name = Some(LEASE_NAME.to_owned());
        match version {
            Some(_) => self.leases.replace(LEASE_NAME, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        Ok(true)
    }
}

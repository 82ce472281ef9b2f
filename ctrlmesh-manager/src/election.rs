//! Elects the leader among the manager's replicas, on a Lease.
//!
//! Another replica's Lease has expired once it has gone unchanged for its duration by our own clock, so the replicas'
//! clocks need not agree.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::clock;
use crate::health::ReadinessGate;

const LEASE_NAME: &str = "ctrlmesh-manager";
const LEASE_SECONDS: u16 = 15;
/// A leader that has not renewed for this long stops, well before another replica may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// One replica's part in the election.
pub struct LeaderElection {
    leases: Api<Lease>,
    identity: String,
    /// The Lease's version when it was last read, and when that version was first seen.
    observed: Option<(Option<String>, Instant)>,
    /// Keeps the replica unready until the apiserver has answered once.
    readiness_gate: Option<ReadinessGate>,
}

impl LeaderElection {
    /// Prepares to compete for the Lease in `namespace`, under an identity that no other process has.
    pub fn new(client: &Client, namespace: &str, readiness_gate: ReadinessGate) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity = format!("{}_{:016x}", host.trim(), RandomState::new().hash_one(std::process::id()));
        Self {
            leases: Api::namespaced(client.clone(), namespace),
            identity,
            observed: None,
            readiness_gate: Some(readiness_gate),
        }
    }

    /// Runs `work` whenever this replica leads, and drops it as soon as it does not.
    pub async fn run<F: Future<Output = Infallible>>(&mut self, work: impl Fn() -> F) -> Infallible {
        loop {
            let attempted = Instant::now();
            if self.acquire_or_renew_by(attempted + RENEW_DEADLINE).await == Some(true) {
                info!(identity = self.identity, "leading");
                tokio::select! {
                    biased;
                    () = self.renew_until_lost(attempted) => warn!("no longer leading"),
                    never = work() => match never {},
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Lets another replica take over at once. If this fails, it does so when the Lease expires.
    pub async fn release(self) {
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

    /// Returns when another replica holds the Lease, or no renewal has succeeded for [`RENEW_DEADLINE`].
    async fn renew_until_lost(&mut self, mut renewed: Instant) {
        loop {
            let deadline = renewed + RENEW_DEADLINE;
            tokio::time::sleep_until(deadline.min(Instant::now() + RETRY_INTERVAL)).await;
            let attempted = Instant::now();
            if attempted >= deadline {
                return;
            }
            match self.acquire_or_renew_by(deadline).await {
                Some(true) => renewed = attempted,
                Some(false) => return,
                None => {}
            }
        }
    }

    /// Returns whether this replica holds the Lease, or `None` if that could not be found out by `deadline`.
    async fn acquire_or_renew_by(&mut self, deadline: Instant) -> Option<bool> {
        let error = match timeout_at(deadline, self.acquire_or_renew()).await {
            Ok(Ok(is_ours)) => {
                self.readiness_gate = None;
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

    /// Takes the Lease if it is free or has expired, or renews it. Returns whether this replica holds it.
    async fn acquire_or_renew(&mut self) -> kube::Result<bool> {
        let mut lease = self.leases.get_opt(LEASE_NAME).await?.unwrap_or_default();
        let version = lease.metadata.resource_version.clone();
        self.observed.take_if(|(known, _)| *known != version);
        let unchanged_for =
            self.observed.get_or_insert_with(|| (version.clone(), Instant::now())).1.elapsed();

        let spec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(clock::now()));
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};
    use tokio::task::JoinHandle;

    use super::*;
    use crate::apiserver::fake::FakeApiserver;
    use crate::health::ReplicaReadiness;

    const LEASE: &str = "system/ctrlmesh-manager";

    /// A replica that takes part in the election until the test ends or aborts its task.
    struct TestReplica {
        readiness: Arc<ReplicaReadiness>,
        /// The leader's work holds a third reference to this, besides this one and the task's.
        work: Arc<()>,
        task: JoinHandle<Infallible>,
    }

    impl TestReplica {
        fn start(api: &FakeApiserver) -> Self {
            let (readiness, work) = (Arc::<ReplicaReadiness>::default(), Arc::new(()));
            let mut election = LeaderElection::new(&api.client(), "system", readiness.gate("the apiserver"));
            let shared = work.clone();
            let lead = move || {
                let held = shared.clone();
                async move {
                    let _held = held;
                    std::future::pending().await
                }
            };
            Self { readiness, work, task: tokio::spawn(async move { election.run(lead).await }) }
        }

        async fn leads_after(&self, millis: u64) -> bool {
            sleep(Duration::from_millis(millis)).await;
            Arc::strong_count(&self.work) == 3
        }
    }

    fn election(api: &FakeApiserver) -> LeaderElection {
        LeaderElection::new(&api.client(), "system", Arc::<ReplicaReadiness>::default().gate("the apiserver"))
    }

    fn holder(api: &FakeApiserver) -> Value {
        api.get("leases", LEASE)["spec"]["holderIdentity"].clone()
    }

    #[tokio::test(start_paused = true)]
    async fn a_follower_takes_over_only_when_the_lease_has_gone_unchanged_for_its_duration() {
        let api = FakeApiserver::default();
        let first = TestReplica::start(&api);
        assert!(first.leads_after(100).await);
        let second = TestReplica::start(&api);
        assert!(!second.leads_after(60_500).await);

        first.task.abort();
        assert!(!second.leads_after(14_000).await);
        assert!(second.leads_after(3_000).await);
        assert_eq!(api.get("leases", LEASE)["spec"]["leaseTransitions"], 1);
    }

    #[tokio::test(start_paused = true)]
    async fn the_renew_time_in_the_lease_is_not_trusted() {
        let api = FakeApiserver::default();
        let spec = json!({"holderIdentity": "slow-clock", "renewTime": "2001-01-01T00:00:00.000000Z"});
        api.insert("leases", json!({"metadata": {"namespace": "system", "name": LEASE_NAME}, "spec": spec}));
        assert!(!TestReplica::start(&api).leads_after(14_000).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_cannot_renew_stops_at_its_deadline_and_leads_again_later() {
        for code in [Some(500), Some(409), None] {
            let api = FakeApiserver::default();
            let replica = TestReplica::start(&api);
            assert!(replica.leads_after(100).await);
            code.map_or_else(|| api.hang("update"), |code| api.fail("update", code));
            assert!(replica.leads_after(9_800).await, "{code:?}");
            assert!(!replica.leads_after(200).await, "{code:?}");
            api.recover();
            assert!(replica.leads_after(2_000).await, "{code:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_stops_as_soon_as_it_reads_another_holder() {
        let api = FakeApiserver::default();
        let replica = TestReplica::start(&api);
        assert!(replica.leads_after(100).await);
        api.edit("leases", LEASE, json!({"spec": {"holderIdentity": "another"}}));
        assert!(!replica.leads_after(2_000).await);
        assert_eq!(holder(&api), "another");
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_holder_can_release_the_lease_and_then_another_takes_it_at_once() {
        let api = FakeApiserver::default();
        let mut leader = election(&api);
        assert!(leader.acquire_or_renew().await.unwrap());
        election(&api).release().await;
        assert_eq!(holder(&api), leader.identity);
        leader.release().await;
        assert!(TestReplica::start(&api).leads_after(100).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_is_ready_once_the_apiserver_has_answered_even_as_a_follower() {
        let api = FakeApiserver::default();
        election(&api).acquire_or_renew().await.unwrap();
        api.fail("get leases", 403);
        let replica = TestReplica::start(&api);
        let probe = |path| replica.readiness.answer(path);
        assert!(!replica.leads_after(5_000).await);
        assert_eq!(probe("/readyz").body(), "waiting for the apiserver\n");
        assert_eq!(["/readyz", "/healthz", "/"].map(|path| probe(path).status()), [503, 200, 404]);
        api.recover();
        assert!(!replica.leads_after(2_000).await);
        assert_eq!(probe("/readyz").status(), 200);
    }
}

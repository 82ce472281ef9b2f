//! A meshed pod in front of a [`FakeApiserver`], whose operator is played by the test.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::orders::Orders;
use ctrlmesh_handover::orders::{FenceMode, HandoverProgress};
use ctrlmesh_handover::report::AgentReport;
use ctrlmesh_handover::shard_version::ShardVersion;
use ctrlmesh_init::{InterceptVolumes, ServerCredentials};
use ctrlmesh_pod::installation::InstallationRecord;
use ctrlmesh_pod::intercept::Intercepts;
use ctrlmesh_policy::CompiledPolicy;
use ctrlmesh_policy::cache::StartBlockers;
use ctrlmesh_policy::pod_ca::CaFingerprint;
use futures_util::FutureExt;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Notify;

use super::apiserver::FakeApiserver;
use crate::breakers::BreakerStore;
use crate::call::UpstreamRoute;
use crate::clusters::ClusterTable;
use crate::exclusion::ExclusionState;
use crate::handover::relist::RelistState;
use crate::handover::{HandoverFence, ShardHolder};
use crate::inbound::RequestHandler;
use crate::metrics::PodMetrics;
use crate::pipeline::ApiserverHandler;
use crate::plan_recorder::PlanRecorder;
use crate::pod::Pod;
use crate::policy::{PolicyStore, PreparedPolicy};
use crate::shown_objects::ShownObjects;
use crate::state::StateDir;
use crate::tls;
use crate::upstream::Resolver;

/// The pod `operator-0` in the namespace `system`, with the label `app: operator`.
pub struct TestPod {
    pub pod: Arc<Pod>,
    pub apiserver: FakeApiserver,
    /// The pod's private CA, as PEM.
    pub authority: String,
    dir: Arc<TempDir>,
}

/// What the operator is answered.
#[derive(Debug)]
pub struct OperatorReply {
    pub code: u16,
    /// Null unless it is one JSON document.
    pub body: Value,
}

impl TestPod {
    /// A pod with a policy file that holds `policy`.
    pub async fn with(policy: &str) -> Self {
        let pod = Self::without_policy().await;
        pod.apply(policy);
        pod
    }

    /// A plan's shadow with a policy file that holds `policy`.
    pub async fn planning(policy: &str) -> Self {
        let intercepts = Intercepts { is_shadow: true, is_planning: true, ..Intercepts::default() };
        let pod =
            Self::open(Arc::new(TempDir::new().unwrap()), FakeApiserver::start().await, false, intercepts);
        pod.apply(policy);
        pod
    }

    /// A pod whose policy file has yet to be read.
    pub async fn without_policy() -> Self {
        Self::open(
            Arc::new(TempDir::new().unwrap()),
            FakeApiserver::start().await,
            false,
            Intercepts::default(),
        )
    }

    /// A pod under the manager that knows `policy`, and has no orders yet.
    pub async fn managed(policy: &str) -> Self {
        let pod = Self::open(
            Arc::new(TempDir::new().unwrap()),
            FakeApiserver::start().await,
            true,
            Intercepts::default(),
        );
        pod.apply(policy);
        pod
    }

    /// A pod under the manager that holds the shard in `policy`, and has renewed its Lease.
    pub async fn running(policy: &str) -> Self {
        let pod = Self::managed(policy).await;
        pod.order(policy, FenceMode::Open);
        pod.renew();
        pod
    }

    /// The same pod under a new agent process, which has only the state directory and no policy yet.
    pub fn restart(self) -> Self {
        Self::open(
            self.dir,
            self.apiserver,
            self.pod.fence.is_some(),
            self.pod.installation.intercepts.clone(),
        )
    }

    /// Puts a pod together as [`Pod::open`] does, but with no TLS to the apiserver.
    fn open(dir: Arc<TempDir>, apiserver: FakeApiserver, is_managed: bool, intercepts: Intercepts) -> Self {
        let (state, home) = (StateDir::new(dir.path().to_owned()), apiserver.upstream());
        let installation =
            json!({"version": 1, "backend": "ebpf", "apiserver": [], "intercepts": intercepts});
        let installation: InstallationRecord = serde_json::from_value(installation).unwrap();
        let ServerCredentials { authority, certificate, key } =
            ServerCredentials::mint("test", ["localhost"]).unwrap();
        let (shard, changed) = (ShardHolder::open(state.clone()).unwrap(), Arc::new(Notify::new()));
        let breakers = Arc::new(BreakerStore::open(state.clone(), changed.clone()));
        let fence = is_managed.then(|| {
            let fence =
                HandoverFence::open(state.clone(), "system", shard.held(), home.clone(), changed.clone());
            Arc::new(fence.unwrap())
        });
        let relists =
            RelistState::open(state.clone(), changed.clone(), "system", shard.held().is_some()).unwrap();
        let policy =
            PolicyStore::open(identity(), state.clone(), intercepts, shard, breakers.clone(), fence.clone());
        let (leadership, stuck, drain) = Default::default();
        let pod = Pod {
            shown: Arc::new(ShownObjects::new(&state)),
            certificate: tls::identity(certificate.as_bytes(), key.as_bytes()).unwrap(),
            private_ca: Some(Arc::new(CaFingerprint::of(authority.as_bytes()).unwrap())),
            volumes: InterceptVolumes([].into()),
            resolver: Arc::new(Resolver::new(None, &[])),
            exclusion: is_managed.then(|| ExclusionState::new("system", &home)),
            home: UpstreamRoute::to(home),
            clusters: Arc::new(ClusterTable::new(&installation.intercepts)),
            policy: policy.unwrap(),
            metrics: PodMetrics::new(),
            report_changed: changed,
            budget: None,
            spool_space: Arc::default(),
            plan: installation.intercepts.is_planning.then(PlanRecorder::new),
            state,
            installation,
            breakers,
            fence,
            relists,
            leadership,
            stuck,
            drain,
        };
        Self { pod: Arc::new(pod), apiserver, authority, dir }
    }

    /// Replaces the policy.
    pub fn apply(&self, policy: &str) {
        let resources = ctrlmesh_policy::load(policy.as_bytes()).unwrap();
        let prepared = PreparedPolicy::compile(resources, self.pod.policy.pod()).unwrap();
        self.pod.policy.apply(prepared, StartBlockers::default()).unwrap();
    }

    /// Has the manager order the pod to hold the shard in `policy`, behind `fence`.
    pub fn order(&self, policy: &str, fence: FenceMode) {
        let hold = Some(holding(policy));
        let handover = HandoverProgress { held: hold.clone(), ..HandoverProgress::default() };
        let lease = AgentLease {
            report: Some(AgentReport { handover, ..AgentReport::default() }),
            orders: Some(Orders { grant: hold, fence, switch: true, ..Orders::default() }),
            ..AgentLease::default()
        };
        self.pod.policy.apply_orders(&lease, &self.pod.relists).unwrap();
    }

    /// Has the apiserver accept a renewal of the pod's Lease.
    pub fn renew(&self) {
        self.pod.fence.as_ref().unwrap().renewed(&self.progress(), Instant::now());
    }

    /// What the pod would report of its handover.
    pub fn progress(&self) -> HandoverProgress {
        self.pod.fence.as_ref().unwrap().lock().progress(Instant::now())
    }

    /// The tokens left to the policy's first rule.
    pub fn tokens(&self) -> u32 {
        self.pod.breakers.snapshot(0)[0].tokens.unwrap()
    }

    /// Sends a request with no body. `line` is a method and a target, as `GET /version`.
    pub async fn send(&self, line: &str) -> OperatorReply {
        self.send_request(Self::request(line, &Value::Null)).await
    }

    pub async fn send_json(&self, line: &str, body: &Value) -> OperatorReply {
        self.send_request(Self::request(line, body)).await
    }

    pub async fn send_request(&self, request: Request<Full<Bytes>>) -> OperatorReply {
        let (head, body) = self.begin(request).await.into_parts();
        let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
        OperatorReply { code: head.status.as_u16(), body }
    }

    /// A request with the operator's token. A null `body` is none.
    pub fn request(line: &str, body: &Value) -> Request<Full<Bytes>> {
        let (method, target) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(target).header(AUTHORIZATION, "Bearer operator");
        let body = if body.is_null() { String::new() } else { body.to_string() };
        request.header(CONTENT_TYPE, "application/json").body(body.into()).unwrap()
    }

    /// Takes `request` through the whole pipeline. Its connection is in memory, so it suits a paused clock.
    pub async fn begin<B>(&self, request: Request<B>) -> Response<Incoming>
    where
        B: http_body::Body<Data = Bytes, Error = Infallible> + Send + 'static,
    {
        let (operator, agent) = tokio::io::duplex(16 << 10);
        let handler = Arc::new(ApiserverHandler { pod: self.pod.clone(), remote: None });
        let service = service_fn(move |request| handler.clone().handle(request).map(Ok::<_, Infallible>));
        tokio::spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(agent), service),
        );
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(operator)).await.unwrap();
        tokio::spawn(connection);
        sender.send_request(request).await.unwrap()
    }
}

impl OperatorReply {
    /// Asserts that this is a `Status` with `code`, whose message has `words`.
    #[track_caller]
    pub fn assert_refused(&self, code: u16, words: &str) {
        let message = self.body["message"].as_str().unwrap_or_default();
        assert!(self.code == code && message.contains(words), "expected {code} with {words:?}, got {self:?}");
    }

    /// The names of a list's objects.
    #[track_caller]
    pub fn names(&self) -> Vec<&str> {
        let items = self.body["items"].as_array().unwrap_or_else(|| panic!("{self:?} is no list"));
        items.iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
    }
}

fn identity() -> PodIdentity {
    let labels = [("app".to_owned(), "operator".to_owned())].into();
    PodIdentity { name: "operator-0".to_owned(), namespace: "system".to_owned(), labels }
}

/// The shard that `policy` gives a [`TestPod`].
pub fn holding(policy: &str) -> ShardVersion {
    let resources = ctrlmesh_policy::load(policy.as_bytes()).unwrap();
    ShardVersion::of(&CompiledPolicy::compile(&resources, &identity()).unwrap().assignment).unwrap()
}

//! One meshed pod: all the state that its requests are served with.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::resource::WebhookAgent;
use ctrlmesh_init::InterceptVolumes;
use ctrlmesh_pod::installation::InstallationRecord;
use ctrlmesh_policy::activity::AgentActivity;
use ctrlmesh_policy::pod_ca::CaFingerprint;
use ctrlmesh_policy::stuck::StuckWork;
use rustls::sign::CertifiedKey;
use tokio::sync::Notify;

use crate::breakers::BreakerStore;
use crate::budget::{BudgetLimits, PodBudget};
use crate::call::UpstreamRoute;
use crate::clusters::ClusterTable;
use crate::drain::Drain;
use crate::exclusion::ExclusionState;
use crate::handover::relist::RelistState;
use crate::handover::{HandoverFence, ShardHolder};
use crate::leadership::SharedLeadership;
use crate::metrics::{MetricLabels, MetricsSnapshot, PodMetrics};
use crate::plan_recorder::PlanRecorder;
use crate::policy::PolicyStore;
use crate::shown_objects::ShownObjects;
use crate::spool_space::SpoolSpace;
use crate::state::StateDir;
use crate::stuck::StuckDetector;
use crate::tls;
use crate::upstream::{Dialer, PodNames, Resolver, Upstream};

/// The state of one meshed pod. A sidecar has one, and a node's agent has one for each pod.
pub struct Pod {
    pub state: StateDir,
    pub installation: InstallationRecord,
    /// The certificate that the agent shows for the pod's own apiserver.
    pub certificate: Arc<CertifiedKey>,
    /// The CA that no write may carry. `None` if the operator's `ca.crt` is fit to be published.
    pub private_ca: Option<Arc<CaFingerprint>>,
    pub volumes: InterceptVolumes,
    pub resolver: Arc<Resolver>,
    /// The route to the pod's own apiserver.
    pub home: Arc<UpstreamRoute>,
    pub clusters: Arc<ClusterTable>,
    pub policy: PolicyStore,
    pub breakers: Arc<BreakerStore>,
    /// `None` with a policy file, where there are no handovers.
    pub fence: Option<Arc<HandoverFence>>,
    /// `None` with a policy file, where no manager lists the namespaces.
    pub exclusion: Option<ExclusionState>,
    pub relists: Arc<RelistState>,
    pub shown: Arc<ShownObjects>,
    pub leadership: SharedLeadership,
    pub stuck: StuckDetector,
    pub metrics: PodMetrics,
    /// Told of a change that the manager should hear of before the next regular renewal of the Lease.
    pub report_changed: Arc<Notify>,
    pub drain: Drain,
    /// `None` in a sidecar, which shares its agent with no other pod.
    pub budget: Option<Arc<PodBudget>>,
    pub spool_space: Arc<SpoolSpace>,
    /// `None` unless the pod is a plan's shadow.
    pub plan: Option<Arc<PlanRecorder>>,
}

/// What a sidecar and a node's agent each find out about a pod in their own way.
pub struct PodEnvironment<'a> {
    pub cluster_ca: &'a Path,
    pub volumes: InterceptVolumes,
    pub names: Option<PodNames>,
    pub budget_limits: Option<BudgetLimits>,
    /// Whether the policy comes from the cluster. The pod then needs the manager's orders to start.
    pub is_managed: bool,
}

impl Pod {
    /// Opens the pod that `ctrlmesh-init` prepared in `state`, and writes nothing. It refuses requests until it is
    /// given a policy.
    pub fn open(identity: PodIdentity, state: StateDir, environment: PodEnvironment<'_>) -> Result<Self> {
        let PodEnvironment { cluster_ca, volumes, names, budget_limits, is_managed } = environment;
        let installation = state.installation()?;
        let (drain, report_changed) = (Drain::default(), Arc::new(Notify::new()));
        let budget = budget_limits.map(|budget_limits| PodBudget::new(budget_limits, drain.clone()));
        let resolver = Arc::new(Resolver::new(names, &installation.apiserver));
        let dialer = Dialer::home(&installation.apiserver, cluster_ca, budget.clone())?;
        let names = installation.intercepts.apiserver_names().cloned().collect();
        let home = Arc::new(Upstream::new(dialer.following(names, resolver.clone())));

        let (shard, namespace) = (ShardHolder::open(state.clone())?, &identity.namespace);
        let breakers = Arc::new(BreakerStore::open(state.clone(), report_changed.clone()));
        let relists =
            RelistState::open(state.clone(), report_changed.clone(), namespace, shard.held().is_some())?;
        let open_fence = || {
            HandoverFence::open(state.clone(), namespace, shard.held(), home.clone(), report_changed.clone())
        };
        let fence = is_managed.then(open_fence).transpose()?.map(Arc::new);
        let exclusion = is_managed.then(|| ExclusionState::new(namespace, &home));
        let intercepts = installation.intercepts.clone();
        Ok(Self {
            policy: PolicyStore::open(
                identity,
                state.clone(),
                intercepts,
                shard,
                breakers.clone(),
                fence.clone(),
            )?,
            certificate: state.identity()?,
            private_ca: (!installation.keep_cluster_ca).then(|| state.ca_fingerprint()).transpose()?,
            resolver,
            home: UpstreamRoute::to(home),
            clusters: Arc::new(ClusterTable::new(&installation.intercepts)),
            shown: Arc::new(ShownObjects::new(&state)),
            leadership: SharedLeadership::default(),
            stuck: StuckDetector::default(),
            metrics: PodMetrics::new(),
            spool_space: Arc::default(),
            plan: installation.intercepts.is_planning.then(PlanRecorder::new),
            breakers,
            fence,
            exclusion,
            relists,
            report_changed,
            installation,
            volumes,
            drain,
            budget,
            state,
        })
    }

    /// What the pod has done so far, with the `hottest` objects of each rule.
    pub fn activity(&self, hottest: usize) -> AgentActivity {
        let (pod, policy) = (self.policy.pod(), self.policy.current().ok());
        AgentActivity {
            namespace: pod.namespace,
            pod: pod.name,
            shard: policy.and_then(|policy| Some(policy.shard.as_ref()?.name().to_owned())),
            rules: self.breakers.snapshot(hottest),
            ..self.metrics.activity()
        }
    }

    /// What sharding keeps the operator from finishing.
    pub fn stuck_now(&self) -> Vec<StuckWork> {
        self.stuck.now(self.policy.current().ok().as_ref().and_then(|policy| policy.shard.as_ref()))
    }

    /// The pod's metrics, each with these `labels`. It takes the pod's locks, which a write to disk may hold.
    pub fn read_metrics(&self, labels: MetricLabels) -> MetricsSnapshot {
        MetricsSnapshot {
            labels,
            activity: self.activity(0),
            counts: self.metrics.other_counts(),
            clusters: self.clusters.health.all(),
            stuck: self.stuck_now(),
            health: self.policy.health(),
            is_ready: self.policy.current().is_ok(),
            has_lease_expired: self.policy.has_started()
                && self.fence.as_ref().is_some_and(|it| it.has_lease_expired()),
            backend: self.installation.backend.to_string(),
        }
    }

    /// How other pods' agents pass a webhook call to this one.
    pub fn webhook_agent(&self) -> Option<WebhookAgent> {
        let port = self.installation.redirects.webhook?;
        Some(WebhookAgent { port, certificate: tls::fingerprint(self.certificate.cert.first()?) })
    }
}

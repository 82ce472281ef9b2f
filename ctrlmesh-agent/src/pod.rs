//! One meshed pod: all that its requests are served with.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use ctrlmesh_handover::report::Leadership;
use ctrlmesh_init::Volumes;
use ctrlmesh_pod::installation::Installation;
use ctrlmesh_policy::activity::Activity;
use ctrlmesh_policy::pod_ca::Fingerprint;
use ctrlmesh_policy::stuck::Stuck;
use rustls::sign::CertifiedKey;
use tokio::task::JoinSet;

use crate::budget::{Allowance, Budget};
use crate::clusters::{self, Clusters};
use crate::drain::Drain;
use crate::inbound::listen::Doors;
use crate::metrics::Metrics;
use crate::pipeline::{Scopes, Unaggregated};
use crate::policy::Store;
use crate::state::StateDir;
use crate::stuck::StuckDetector;
use crate::upstream::{Dialer, PodNames, Resolver, Upstream};
use crate::{egress, inbound, webhook};

pub struct Pod {
    pub state: StateDir,
    pub installation: Installation,
    /// The certificate that the agent has for the pod's own apiserver.
    pub identity: Arc<CertifiedKey>,
    /// The CA that no write may carry. `None` if the operator's `ca.crt` is fit to be published.
    pub private_ca: Option<Arc<Fingerprint>>,
    pub volumes: Volumes,
    pub resolver: Arc<Resolver>,
    pub metrics: Metrics,
    pub policy: Store,
    /// To its own apiserver.
    pub upstream: Arc<Upstream>,
    pub clusters: Clusters,
    pub scopes: Scopes,
    pub unaggregated: Unaggregated,
    pub stuck: StuckDetector,
    pub drain: Drain,
    /// Where it shares its agent with other pods.
    pub budget: Option<Arc<Budget>>,
    leadership: Mutex<Leadership>,
}

/// What a sidecar and a node's agent each find in their own way.
pub struct Surroundings<'a> {
    pub cluster_ca: &'a Path,
    pub volumes: Volumes,
    pub names: Option<PodNames>,
    pub allowance: Option<Allowance>,
}

impl Pod {
    /// What it has done so far, with the `hottest` objects of each rule.
    pub fn activity(&self, hottest: usize) -> Activity {
        let (pod, policy) = (self.policy.pod(), self.policy.current().ok());
        Activity {
            namespace: pod.namespace,
            pod: pod.name,
            shard: policy.and_then(|policy| Some(policy.shard.as_ref()?.name().to_owned())),
            rules: self.policy.breakers.snapshot(hottest),
            ..self.metrics.activity()
        }
    }

    /// What sharding keeps its operator from finishing.
    pub fn stuck_now(&self) -> Vec<Stuck> {
        self.stuck.now(self.policy.current().ok().as_ref().and_then(|policy| policy.shard.as_ref()))
    }

    /// Opens the pod that `ctrlmesh-init` prepared in `state`, and writes nothing. It refuses requests until it is
    /// given a policy.
    pub fn open(
        identity: ctrlmesh_api::pod::PodIdentity,
        state: StateDir,
        Surroundings { cluster_ca, volumes, names, allowance }: Surroundings<'_>,
    ) -> Result<Self> {
        let installation = state.installation()?;
        let drain = Drain::default();
        let budget = allowance.map(|allowance| Budget::new(allowance, drain.clone()));
        let dialer = Dialer::home(&installation.apiserver, cluster_ca, budget.clone())?;
        Ok(Self {
            policy: Store::open(identity, state.clone(), installation.intercepts.clone())?,
            identity: state.identity()?,
            private_ca: (!installation.keep_cluster_ca).then(|| state.ca_fingerprint()).transpose()?,
            resolver: Arc::new(Resolver::new(names, &installation.apiserver)),
            metrics: Metrics::new(),
            upstream: Arc::new(Upstream::new(dialer)),
            clusters: Clusters::new(&installation.intercepts),
            scopes: Scopes::default(),
            unaggregated: Unaggregated::default(),
            stuck: StuckDetector::default(),
            leadership: Mutex::default(),
            installation,
            volumes,
            drain,
            budget,
            state,
        })
    }

    /// Serves all of its traffic until it drains. By the time that this returns, the operator's files are in place.
    /// They are kept up to date until the result is dropped.
    pub fn serve(self: &Arc<Self>, doors: Doors) -> Result<JoinSet<()>> {
        let mut followers = JoinSet::new();
        clusters::follow(self, &mut followers)?;
        egress::serve(self, doors.egress, &mut followers)?;
        webhook::serve(self, doors.webhook, &mut followers)?;
        inbound::serve_home(self, doors.proxy)?;
        Ok(followers)
    }

    /// What the operator has done with its locks.
    pub fn leadership(&self) -> MutexGuard<'_, Leadership> {
        self.leadership.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

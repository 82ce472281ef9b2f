//! One meshed pod: all that its requests are served with.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ctrlmesh_api::report::Leadership;

use ctrlmesh_api::activity::Activity;
use ctrlmesh_api::installation::Backend;

use crate::budget::{Allowance, Budget};
use crate::drain::Drain;
use crate::metrics::Metrics;
use crate::pipeline::{Scopes, Unaggregated};
use crate::policy::Store;
use crate::state::StateDir;
use crate::upstream::{Dialer, Upstream};

pub struct Pod {
    pub state: StateDir,
    pub backend: Backend,
    pub metrics: Metrics,
    pub policy: Store,
    pub upstream: Arc<Upstream>,
    pub scopes: Scopes,
    pub unaggregated: Unaggregated,
    pub drain: Drain,
    /// Where it shares its agent with other pods.
    pub budget: Option<Arc<Budget>>,
    leadership: Mutex<Leadership>,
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

    /// Opens the pod that `ctrlmesh-init` prepared in `state`. It refuses requests until it is given a policy.
    pub fn open(
        identity: ctrlmesh_api::policy::Pod,
        state: StateDir,
        cluster_ca: &Path,
        allowance: Option<Allowance>,
    ) -> anyhow::Result<Self> {
        let installation = state.installation()?;
        let drain = Drain::default();
        let budget = allowance.map(|allowance| Budget::new(allowance, drain.clone()));
        let dialer = Dialer::new(&installation.apiserver, cluster_ca, budget.clone())?;
        Ok(Self {
            policy: Store::open(identity, state.clone())?,
            backend: installation.backend,
            metrics: Metrics::new(),
            upstream: Arc::new(Upstream::new(dialer)),
            scopes: Scopes::default(),
            unaggregated: Unaggregated::default(),
            drain,
            budget,
            leadership: Mutex::default(),
            state,
        })
    }

    /// What the operator has done with its renamed lock.
    pub fn leadership(&self) -> MutexGuard<'_, Leadership> {
        self.leadership.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! The policy in force for a pod: the last good one, with the shard that the pod started with.

pub mod file;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use ctrlmesh_api::guard::Guards;
use ctrlmesh_api::lock::Lock;
use ctrlmesh_api::policy::{self, Assignment, Pod, Policy, Resources};
use ctrlmesh_api::refusal::Refusal;
use ctrlmesh_api::selector::Labels;
use ctrlmesh_api::shard::{Held, Shard};
use tracing::{error, info, warn};

use crate::breakers::Breakers;
use crate::state::StateDir;

/// In the state directory: the documents of the last policy that was applied, as they came.
const LAST_GOOD_FILE: &str = "policy.last-good";
/// In the state directory: the [`Held`] shard.
const SHARD_FILE: &str = "shard.json";

/// What a request is decided by. It keeps the one that it started with.
pub struct InForce {
    pub shard: Option<Shard>,
    pub guards: Guards,
    /// The lock that the pod leads under while its writes are dry runs.
    pub shadow_lock: Option<Lock>,
}

impl InForce {
    fn new(shard: Option<Shard>, guards: Guards) -> Self {
        let mut in_force = Self { shard, guards, shadow_lock: None };
        in_force.shadow_lock = in_force.guards.shadow_lock(in_force.shard_lock());
        in_force
    }

    /// The shard's `leaderElectionName`.
    pub fn shard_lock(&self) -> Option<&str> {
        self.shard.as_ref()?.lock().map(|lock| lock.name.as_str())
    }
}

pub struct Store {
    pub breakers: Breakers,
    state: StateDir,
    inner: Mutex<Inner>,
}

struct Inner {
    pod: Pod,
    resources: Option<Resources>,
    held: Option<Held>,
    /// Or why there is none.
    in_force: Result<Arc<InForce>, String>,
}

impl Store {
    pub fn open(pod: Pod, state: StateDir) -> anyhow::Result<Self> {
        let held =
            state.read(SHARD_FILE)?.map(|record| Held::decode(&record)).transpose().with_context(|| {
                format!(
                    "cannot tell this pod's shard from {}; replace the pod",
                    state.path().join(SHARD_FILE).display()
                )
            })?;
        let inner = Inner { pod, resources: None, held, in_force: Err("it has no policy yet".to_owned()) };
        Ok(Self { breakers: Breakers::open(state.clone()), state, inner: Mutex::new(inner) })
    }

    pub fn current(&self) -> Result<Arc<InForce>, Refusal> {
        self.lock().in_force.clone().map_err(Refusal::NotReady)
    }

    /// Puts `documents` in force, and keeps them for the next start. On an error nothing changes.
    pub fn apply(&self, documents: &[u8]) -> anyhow::Result<()> {
        let resources = policy::load(documents)?;
        let mut inner = self.lock();
        let policy = Policy::compile(&resources, &inner.pod)?;
        self.hold_shard(&mut inner, &policy.assignment)?;
        if let Err(error) = self.state.write(LAST_GOOD_FILE, documents) {
            error!(error = format!("{error:#}"), "this policy applies, but a restart will not remember it");
        }
        inner.resources = Some(resources);
        inner.enforce(policy, &self.breakers);
        Ok(())
    }

    /// The documents that were last applied, by this process or an earlier one.
    pub fn last_good(&self) -> anyhow::Result<Option<Vec<u8>>> {
        self.state.read(LAST_GOOD_FILE)
    }

    /// Selects anew from the same documents, if the pod's labels have changed.
    pub fn relabel(&self, labels: Labels) -> anyhow::Result<()> {
        let mut inner = self.lock();
        if inner.pod.labels == labels {
            return Ok(());
        }
        inner.pod.labels = labels;
        if let Some(resources) = &inner.resources {
            let policy = Policy::compile(resources, &inner.pod)?;
            self.hold_shard(&mut inner, &policy.assignment)?;
            inner.enforce(policy, &self.breakers);
        }
        Ok(())
    }

    /// Records the shard before any request is served under it.
    fn hold_shard(&self, inner: &mut Inner, assignment: &Assignment) -> anyhow::Result<()> {
        let held = Held::follow(inner.held.as_ref(), assignment);
        if let Some(changed) = held.as_ref().filter(|_| held != inner.held) {
            self.state.write(SHARD_FILE, &changed.encode()?)?;
        }
        inner.held = held;
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Inner {
    fn enforce(&mut self, policy: Policy, breakers: &Breakers) {
        for warning in &policy.warnings {
            warn!(%warning, "policy warning");
        }
        if let Some(held) = &self.held {
            if let Some(drift) = held.drift(&policy.assignment) {
                warn!(drift, "this pod keeps the shard that it started with; replace the pod to change it");
            }
            breakers.adopt(&policy.guards);
            self.in_force = Ok(Arc::new(InForce::new(held.shard(&self.pod.namespace), policy.guards)));
        } else if let Assignment::Undecided(reason) = &policy.assignment {
            warn!(reason, "not ready: requests are refused");
            self.in_force = Err(reason.clone());
        }
        info!(shard = self.held.as_ref().and_then(Held::name), "policy applied");
    }
}

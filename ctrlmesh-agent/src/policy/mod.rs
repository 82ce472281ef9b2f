//! The policy in force for a pod: the last good one, with the shard that the pod holds.

pub mod cluster;
mod custody;
pub mod file;
mod shadow;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use anyhow::{Context, bail};
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_api::root::migration::lacks_resource_selector;
use ctrlmesh_control::rollout::dry_runs_shared;
use ctrlmesh_handover::holding::Holding;
use ctrlmesh_handover::planner::Atlas;
use ctrlmesh_handover::report::Report;
use ctrlmesh_pod::intercept::Intercepts;
use ctrlmesh_policy::Policy;
use ctrlmesh_policy::assignment::Assignment;
use ctrlmesh_policy::breaker::{Guards, LevelReport};
use ctrlmesh_policy::cache::Obstacles;
use ctrlmesh_policy::fault::Faults;
use ctrlmesh_policy::lock::Locks;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::resources::Resources;
use ctrlmesh_policy::shard::{Held, Shard};
use ctrlmesh_policy::shortfall::shortfalls;
use ctrlmesh_policy::webhook::Routes;
use ctrlmesh_wire::selector::Labels;
use tokio::sync::Notify;
use tracing::{error, info, warn};

use self::custody::Grant;
use self::shadow::ShadowState;
use crate::breakers::Breakers;
use crate::relist::Relists;
use crate::state::StateDir;

pub use self::custody::Charge;

/// In the state directory: the documents of the last policy that was applied, as they came.
const LAST_GOOD_FILE: &str = "policy.last-good";
/// In the state directory: the [`Held`] shard.
const SHARD_FILE: &str = "shard.json";
/// How many go into a report. The log has all.
const MOST_SHORTFALLS: usize = 8;
const UNROUTED: &str = "its ShardingConfig has spec.webhook, but the pod was not injected with that, so it answers \
    every call that it gets; with ctrlmesh-manager's injection, a new pod passes them on";

/// What a request is decided by. It keeps the one that it started with.
pub struct InForce {
    pub shard: Option<Shard>,
    pub guards: Guards,
    pub faults: Faults,
    /// The locks that its shard and its CircuitBreakers name.
    pub locks: Arc<Locks>,
    /// Whether it is a canary whose writes to objects that every shard sees are dry runs.
    pub dry_runs_shared: bool,
    /// The pods that answer its webhook's calls, if its ShardingConfig has one.
    pub routes: Option<Routes>,
}

impl InForce {
    fn new(shard: Option<Shard>, guards: Guards, faults: Faults, own_namespace: &str) -> Self {
        let of_shard = shard.as_ref().map_or_else(|| Locks::none(own_namespace), |it| it.locks().clone());
        let locks = Arc::new(guards.locks(of_shard));
        Self { shard, guards, faults, locks, dry_runs_shared: false, routes: None }
    }
}

/// How the policy's edits have fared.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub applied: Option<Instant>,
    /// Whether what is in force is older than the latest edit.
    pub is_rejected: bool,
    pub rejections: u64,
}

pub struct Store {
    pub breakers: Breakers,
    pub relists: Arc<Relists>,
    /// Told of each new policy, and of each breaker that opens.
    pub news: Arc<Notify>,
    /// Set if the policy comes from the cluster.
    charge: OnceLock<Charge>,
    state: StateDir,
    inner: Mutex<Inner>,
}

struct Inner {
    pod: PodIdentity,
    resources: Option<Resources>,
    obstacles: Obstacles,
    /// `None` with a policy file, where the pod takes what the file gives it.
    grant: Option<Grant>,
    held: Option<Held>,
    drift: Option<String>,
    shadow: ShadowState,
    intercepts: Intercepts,
    /// What of the policy those leave idle.
    shortfalls: Vec<String>,
    health: Health,
    /// Or why there is none.
    in_force: Result<Arc<InForce>, String>,
}

impl Store {
    pub fn open(pod: PodIdentity, state: StateDir, intercepts: Intercepts) -> anyhow::Result<Self> {
        let held =
            state.read(SHARD_FILE)?.map(|record| Held::decode(&record)).transpose().with_context(|| {
                format!(
                    "cannot tell this pod's shard from {}; replace the pod",
                    state.path().join(SHARD_FILE).display()
                )
            })?;
        let inner = Inner {
            pod,
            resources: None,
            obstacles: Obstacles::default(),
            grant: None,
            held,
            drift: None,
            shadow: ShadowState::open(&state, intercepts.is_shadow)?,
            intercepts,
            shortfalls: Vec::new(),
            health: Health::default(),
            in_force: Err("it has no policy yet".to_owned()),
        };
        let news = Arc::new(Notify::new());
        Ok(Self {
            breakers: Breakers::open(state.clone(), news.clone()),
            relists: Relists::open(state.clone(), news.clone(), &inner.pod.namespace, inner.held.is_some())?,
            news,
            charge: OnceLock::new(),
            state,
            inner: Mutex::new(inner),
        })
    }

    pub fn current(&self) -> Result<Arc<InForce>, Refusal> {
        self.lock().in_force.clone().map_err(Refusal::NotReady)
    }

    /// Puts `documents` in force, and keeps them for the next start. On an error nothing changes.
    pub fn apply(&self, documents: &[u8]) -> anyhow::Result<()> {
        let mut resources = ctrlmesh_policy::load(documents)?;
        if resources.shards.iter().any(lacks_resource_selector)
            && let Some(last_good) = self.last_good()?.and_then(|it| ctrlmesh_policy::load(&it).ok())
        {
            for root in resources.migrate_roots(&last_good) {
                warn!(
                    root,
                    "it has no resourceSelector; this pod goes on dividing every resource, and a new pod will not start"
                );
            }
        }
        // What a command that failed leaves behind when its output is redirected.
        if documents.is_empty() && self.last_good()?.is_some_and(|last| !last.is_empty()) {
            bail!("the file has been emptied; to lift the whole policy, leave a comment in it");
        }
        let mut inner = self.lock();
        let policy = Policy::compile(&resources, &inner.pod)?;
        let policy = self.hold_shard(&mut inner, policy)?;
        if let Err(error) = self.state.write(LAST_GOOD_FILE, documents) {
            error!(error = format!("{error:#}"), "this policy applies, but a restart will not remember it");
        }
        inner.resources = Some(resources);
        inner.enforce(policy, &self.breakers);
        Ok(())
    }

    /// Puts a cluster's `resources` in force. A pod that has yet to start does so only past `obstacles`.
    pub fn apply_resources(&self, resources: Resources, obstacles: Obstacles) -> anyhow::Result<()> {
        let mut inner = self.lock();
        let policy = Policy::compile(&resources, &inner.pod)?;
        inner.obstacles = obstacles;
        let policy = self.hold_shard(&mut inner, policy)?;
        inner.resources = Some(resources);
        inner.enforce(policy, &self.breakers);
        self.news.notify_one();
        Ok(())
    }

    /// Whether the pod has taken its shard, or none, under this process or an earlier one.
    pub fn has_started(&self) -> bool {
        self.lock().held.is_some()
    }

    pub fn health(&self) -> Health {
        self.lock().health
    }

    /// Notes whether the latest policy has an error, and how many errors are new with it.
    pub fn note_edit(&self, is_rejected: bool, new_errors: usize) {
        let health = &mut self.lock().health;
        health.is_rejected = is_rejected;
        health.rejections += new_errors as u64;
    }

    /// The pod, with its present labels.
    pub fn pod(&self) -> PodIdentity {
        self.lock().pod.clone()
    }

    /// The part of the agent's report that is known here.
    pub fn report(&self) -> Report {
        let inner = self.lock();
        Report {
            not_ready: inner.in_force.as_ref().err().cloned(),
            shard: inner.held.as_ref().and_then(Held::name).map(str::to_owned),
            drift: inner.drift.clone(),
            shadow: inner.intercepts.is_shadow,
            shortfalls: inner.shortfalls.iter().take(MOST_SHORTFALLS).cloned().collect(),
            breakers: self.breakers.states(inner.resources.as_ref().map_or(&[], |it| &it.breakers)),
            ..Report::default()
        }
    }

    /// The bucket levels for a renewal of the Lease.
    pub fn begin_level_report(&self) -> LevelReport {
        self.breakers.begin_report(self.lock().resources.as_ref().map_or(&[], |it| &it.breakers))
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
        self.reconsider(&mut inner)
    }

    fn reconsider(&self, inner: &mut Inner) -> anyhow::Result<()> {
        if let Some(resources) = &inner.resources {
            let policy = Policy::compile(resources, &inner.pod)?;
            let policy = self.hold_shard(inner, policy)?;
            inner.enforce(policy, &self.breakers);
        }
        Ok(())
    }

    /// Records the shard before any request is served under it.
    fn hold_shard(&self, inner: &mut Inner, mut policy: Policy) -> anyhow::Result<Policy> {
        let unfit = inner.shadow.follow(&self.state, &mut policy.guards, inner.held.is_some())?;
        if inner.held.is_none()
            && let Some(reason) = if unfit.is_some() { unfit } else { self.start(inner, &policy.assignment)? }
        {
            policy.assignment = Assignment::Undecided(reason);
        }
        let held = Held::follow(inner.held.as_ref(), &policy.assignment);
        if let Some(changed) = held.as_ref().filter(|_| held != inner.held) {
            self.state.write(SHARD_FILE, &changed.encode()?)?;
        }
        inner.held = held;
        Ok(policy)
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
            let is_respelled = Holding::of(&policy.assignment)
                .is_some_and(|it| Atlas::new(&self.pod.namespace).same(&it, &held.clone().into()));
            self.drift = held.drift(&policy.assignment).filter(|_| !is_respelled);
            match (&self.drift, &self.grant) {
                (Some(drift), None) => {
                    warn!(
                        drift,
                        "this pod keeps the shard that it started with; replace the pod to change it"
                    )
                }
                (Some(drift), Some(_)) => info!(drift, "this pod keeps its shard until it is handed over"),
                (None, _) => {}
            }
            breakers.adopt(
                &policy.guards,
                self.resources.as_ref().map_or(&[], |it| &it.breakers),
                held.name(),
            );
            let shard = held.shard(&self.pod.namespace).map(|it| it.relying_on(policy.labelled));
            let mut in_force = InForce::new(shard, policy.guards, policy.faults, &self.pod.namespace);
            let mut roots = self.resources.iter().flat_map(|it| &it.shards);
            in_force.dry_runs_shared =
                held.name().is_some_and(|shard| roots.any(|it| dry_runs_shared(it, &self.pod, shard)));
            in_force.routes = self
                .resources
                .as_ref()
                .zip(held.name())
                .and_then(|(it, shard)| Routes::of(it, &self.pod, shard));
            self.note_shortfalls(in_force.routes.is_some());
            self.in_force = Ok(Arc::new(in_force));
        } else if let Assignment::Undecided(reason) = &policy.assignment {
            warn!(reason, "not ready: requests are refused");
            self.in_force = Err(reason.clone());
        }
        self.health.applied = Some(Instant::now());
        info!(shard = self.held.as_ref().and_then(Held::name), "policy applied");
    }

    fn note_shortfalls(&mut self, has_webhook: bool) {
        let problems = self.resources.iter().flat_map(|it| shortfalls(it, &self.pod, &self.intercepts).0);
        let webhook = (has_webhook && self.intercepts.webhook.is_none()).then(|| UNROUTED.to_owned());
        let now: Vec<_> = webhook.into_iter().chain(problems.map(|it| it.to_string())).collect();
        for warning in now.iter().filter(|it| !self.shortfalls.contains(it)) {
            warn!(warning, "policy warning");
        }
        self.shortfalls = now;
    }
}

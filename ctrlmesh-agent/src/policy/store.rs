//! Compiles a pod's policy whenever its resources, its labels or its shard change, and keeps the result.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::planner::ShardOverlapCache;
use ctrlmesh_handover::report::AgentReport;
use ctrlmesh_handover::shard_version::ShardVersion;
use ctrlmesh_pod::intercept::Intercepts;
use ctrlmesh_policy::CompiledPolicy;
use ctrlmesh_policy::assignment::ShardAssignment;
use ctrlmesh_policy::cache::StartBlockers;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::resources::PolicyResources;
use ctrlmesh_policy::shard::HeldShard;
use ctrlmesh_policy::unenforced::unenforced_rules;
use ctrlmesh_wire::problem::ValidationProblem;
use ctrlmesh_wire::selector::Labels;
use parking_lot::{Mutex, MutexGuard};
use tracing::{info, warn};

use super::active::ActivePolicy;
use super::health::PolicyHealth;
use super::prepared::PreparedPolicy;
use super::shadow::ShadowState;
use crate::breakers::BreakerStore;
use crate::handover::relist::RelistState;
use crate::handover::{HandoverFence, ShardHolder};
use crate::state::StateDir;

/// How many warnings about intercepts go into a report. The log has all.
const MAX_UNENFORCED_RULES: usize = 8;

const UNROUTED: &str = "its ShardingConfig has spec.webhook, but the pod was not injected with that, so it answers \
    every call that it gets; with ctrlmesh-manager's injection, a new pod passes them on";

/// Keeps the policy in force for one pod. On an error, the last good one stays in force.
pub struct PolicyStore {
    /// Each new policy is given to them before any request is decided by it.
    breakers: Arc<BreakerStore>,
    /// `None` with a policy file, where the pod takes the shard that the file gives it.
    fence: Option<Arc<HandoverFence>>,
    inner: Mutex<StoreState>,
}

struct StoreState {
    pod: PodIdentity,
    intercepts: Intercepts,
    /// `None` until a policy has been applied.
    resources: Option<Arc<PolicyResources>>,
    start_blockers: StartBlockers,
    shard: ShardHolder,
    shadow: ShadowState,
    /// How the shard that the pod holds differs from the one that the policy gives it.
    drift: Option<String>,
    /// The parts of the policy that do nothing, because the pod does not intercept their traffic.
    unenforced_rules: Vec<String>,
    /// The warnings of the last policy, which an edit does not log again.
    warnings: BTreeSet<String>,
    health: PolicyHealth,
    /// The policy in force, or why there is none.
    active: Result<Arc<ActivePolicy>, String>,
}

impl PolicyStore {
    /// A store with no policy yet, under which all requests are refused.
    pub fn open(
        pod: PodIdentity,
        state: StateDir,
        intercepts: Intercepts,
        shard: ShardHolder,
        breakers: Arc<BreakerStore>,
        fence: Option<Arc<HandoverFence>>,
    ) -> Result<Self> {
        let inner = StoreState {
            shadow: ShadowState::open(state, intercepts.is_shadow)?,
            pod,
            intercepts,
            resources: None,
            start_blockers: StartBlockers::default(),
            shard,
            drift: None,
            unenforced_rules: Vec::new(),
            warnings: BTreeSet::new(),
            health: PolicyHealth::default(),
            active: Err("it has no policy yet".to_owned()),
        };
        Ok(Self { breakers, fence, inner: Mutex::new(inner) })
    }

    pub fn current(&self) -> Result<Arc<ActivePolicy>, Refusal> {
        self.lock().active.clone().map_err(Refusal::NotReady)
    }

    /// Puts a policy in force. A pod under the manager that has yet to start waits while `start_blockers` concern it.
    pub fn apply(&self, prepared: PreparedPolicy, start_blockers: StartBlockers) -> Result<()> {
        let PreparedPolicy { pod, resources, mut compiled } = prepared;
        let mut inner = self.lock();
        inner.note_warnings(&compiled.warnings);
        if pod != inner.pod {
            compiled = CompiledPolicy::recompile(&resources, &inner.pod);
        }
        inner.start_blockers = start_blockers;
        self.enforce(&mut inner, Arc::new(resources), compiled)
    }

    /// Selects anew from the same resources, if the pod's labels have changed.
    pub fn relabel(&self, labels: Labels) -> Result<()> {
        let mut inner = self.lock();
        if inner.pod.labels == labels {
            return Ok(());
        }
        inner.pod.labels = labels;
        self.recompile(&mut inner)
    }

    /// Carries out the orders in `lease`. If the pod cannot take up the shard that they give, all writes are refused.
    pub fn apply_orders(&self, lease: &AgentLease, relists: &RelistState) -> Result<()> {
        let Some(fence) = &self.fence else { return Ok(()) };
        fence.store_restriction(lease)?;
        let mut inner = self.lock();
        let taken =
            inner.shard.accept_grant(fence, relists, lease).and_then(|has_changed| match has_changed {
                true => self.recompile(&mut inner).inspect_err(|_| inner.shard.forget_grant()),
                false => Ok(()),
            });
        fence.lock().apply_orders(lease);
        taken
    }

    /// Whether the pod has taken its shard, or none, under this process or an earlier one.
    pub fn has_started(&self) -> bool {
        self.lock().shard.held().is_some()
    }

    /// The shard that the pod has taken.
    pub fn held(&self) -> Option<HeldShard> {
        self.lock().shard.held().cloned()
    }

    pub fn health(&self) -> PolicyHealth {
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

    /// The resources that were last applied.
    pub fn resources(&self) -> Arc<PolicyResources> {
        self.lock().resources.clone().unwrap_or_default()
    }

    /// The part of the agent's report that is about its policy.
    pub fn report(&self) -> AgentReport {
        let inner = self.lock();
        AgentReport {
            not_ready: inner.active.as_ref().err().cloned(),
            shard: inner.shard.held().and_then(HeldShard::name).map(str::to_owned),
            drift: inner.drift.clone(),
            shadow: inner.intercepts.is_shadow,
            unenforced_rules: inner.unenforced_rules.iter().take(MAX_UNENFORCED_RULES).cloned().collect(),
            ..AgentReport::default()
        }
    }

    fn recompile(&self, inner: &mut StoreState) -> Result<()> {
        let Some(resources) = inner.resources.clone() else { return Ok(()) };
        let policy = CompiledPolicy::recompile(&resources, &inner.pod);
        self.enforce(inner, resources, policy)
    }

    fn enforce(
        &self,
        inner: &mut StoreState,
        resources: Arc<PolicyResources>,
        mut policy: CompiledPolicy,
    ) -> Result<()> {
        self.hold_shard(inner, &mut policy)?;
        if let Some(held) = inner.shard.held() {
            inner.drift = self.drift(held, &policy.assignment, &inner.pod.namespace);
            self.breakers.adopt(&policy.breakers, &resources.breakers, held.name());
            let active =
                ActivePolicy::new(&inner.pod, &resources, policy, held, inner.intercepts.is_planning);
            inner.note_unenforced_rules(&resources, active.routes.is_some());
            inner.active = Ok(Arc::new(active));
        } else if let ShardAssignment::Undecided(reason) = policy.assignment {
            warn!(reason, "not ready: requests are refused");
            inner.active = Err(reason);
        }
        (inner.resources, inner.health.applied) = (Some(resources), Some(Instant::now()));
        info!(shard = inner.shard.held().and_then(HeldShard::name), "policy applied");
        Ok(())
    }

    /// Lets a pod that may start take its shard. The assignment of one that may not becomes undecided.
    fn hold_shard(&self, inner: &mut StoreState, policy: &mut CompiledPolicy) -> Result<()> {
        let StoreState { pod, start_blockers, shard, shadow, .. } = inner;
        let unfit = shadow.follow(&mut policy.breakers, shard.held().is_some())?;
        if shard.held().is_none() {
            let wait = match (unfit, &self.fence) {
                (None, Some(fence)) => shard.start(fence, &policy.assignment, |is_unsharded| {
                    start_blockers.reason_for(pod, is_unsharded)
                })?,
                (unfit, _) => unfit,
            };
            if let Some(reason) = wait {
                policy.assignment = ShardAssignment::Undecided(reason);
            }
        }
        shard.follow(&policy.assignment)
    }

    /// Logs and returns how `held` differs from `assignment`, unless both select the same objects.
    fn drift(&self, held: &HeldShard, assignment: &ShardAssignment, namespace: &str) -> Option<String> {
        let is_respelled = ShardVersion::of(assignment)
            .is_some_and(|it| ShardOverlapCache::new(namespace).same(&it, &held.clone().into()));
        let drift = held.drift(assignment).filter(|_| !is_respelled)?;
        match self.fence {
            Some(_) => info!(drift, "this pod keeps its shard until it is handed over"),
            None => {
                warn!(drift, "this pod keeps the shard that it started with; replace the pod to change it")
            }
        }
        Some(drift)
    }

    fn lock(&self) -> MutexGuard<'_, StoreState> {
        self.inner.lock()
    }
}

impl StoreState {
    fn note_warnings(&mut self, warnings: &[ValidationProblem]) {
        let now: BTreeSet<_> = warnings.iter().map(ToString::to_string).collect();
        // Nobody has written a plan's policy, or could act on a warning about it.
        for warning in now.difference(&self.warnings).filter(|_| !self.intercepts.is_planning) {
            warn!(warning, "policy warning");
        }
        self.warnings = now;
    }

    fn note_unenforced_rules(&mut self, resources: &PolicyResources, has_webhook: bool) {
        let problems = unenforced_rules(resources, &self.pod, &self.intercepts).0;
        let webhook = (has_webhook && self.intercepts.webhook.is_none()).then(|| UNROUTED.to_owned());
        let now: Vec<_> = webhook.into_iter().chain(problems.iter().map(ToString::to_string)).collect();
        let known: BTreeSet<_> = self.unenforced_rules.iter().collect();
        for warning in now.iter().filter(|it| !known.contains(it)) {
            warn!(warning, "policy warning");
        }
        self.unenforced_rules = now;
    }
}

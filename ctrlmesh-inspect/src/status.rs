//! One line about each meshed pod.

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{BreakerState, CircuitBreaker, Writes, title};
use ctrlmesh_control::namespace::Namespace;
use ctrlmesh_handover::report::{Report, Sighting};
use ctrlmesh_pod::installation::Backend;
use ctrlmesh_policy::breaker::RuleState;
use ctrlmesh_policy::observed::{Kind, Observed};
use ctrlmesh_policy::resources::Resources;
use ctrlmesh_policy::stuck::Reason;
use kube::ResourceExt;
use serde::Serialize;

/// What a pod's agent says of itself. Of a silent one nothing is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    /// The pod's namespace.
    pub namespace: String,
    /// Its name.
    pub pod: String,
    /// The shard that it holds.
    pub shard: Option<String>,
    /// Whether it leads. That is known only of a lock that the agent renames.
    pub leader: Option<bool>,
    /// What redirects it.
    pub backend: Option<Backend>,
    /// How what it enforces compares with the cluster's resources.
    pub policy: PolicyState,
    /// Why that is not `InSync`.
    pub reason: Option<String>,
    /// What becomes of its writes. Not known while it holds an older CircuitBreaker than the cluster's.
    pub writes: Option<Writes>,
    /// How many rules apply to it.
    pub rules: usize,
    /// Those that are open, as [`rule_title`] names them.
    pub open: Vec<String>,
    /// How many of its rules are under Audit.
    pub audit_rules: usize,
    /// Those of them that would be open if they were enforced.
    pub audit_open: Vec<String>,
    /// The clusters that it drives, if it drives any but its own.
    pub clusters: Vec<ClusterStatus>,
    /// The parts of its policy that it cannot enforce.
    pub shortfalls: Vec<String>,
    /// The lock of another shard's pod that it waits for, and what to add to the policy.
    pub lock_contention: Option<String>,
    /// What sharding keeps its operator from finishing, as the condition `Converging` says it.
    pub stuck: Vec<String>,
}

/// One cluster, as one pod's agent finds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// Its name.
    pub name: String,
    /// Whether the last try reached it.
    pub reachable: bool,
    /// Why not.
    pub reason: Option<String>,
    /// Its version, once the operator has had an answer from it.
    pub version: Option<String>,
    /// Whose build that is.
    pub distribution: Option<&'static str>,
}

impl From<&Sighting> for ClusterStatus {
    fn from(sighting: &Sighting) -> Self {
        let Sighting { name, unreachable, version } = sighting.clone();
        Self {
            name,
            reachable: unreachable.is_none(),
            reason: unreachable,
            version,
            distribution: sighting.distribution(),
        }
    }
}

/// How what a pod enforces compares with the cluster's resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum PolicyState {
    /// It is the same.
    InSync,
    /// The agent has yet to take up an edit.
    Behind,
    /// The agent has refused an edit.
    Rejected,
    /// The pod has yet to be handed over from the shard that it holds.
    OlderShard,
    /// It has its shard, and a handover still keeps it from writing to some of that.
    HandingOver,
    /// All its requests are refused.
    NotReady,
    /// There is no recent word from its agent.
    #[default]
    NoReport,
}

/// The pods that run or may yet.
pub fn pod_statuses(namespace: &Namespace) -> Vec<PodStatus> {
    let resources = namespace.resources();
    namespace.active_pods().map(|pod| pod_status(namespace, pod, &resources)).collect()
}

pub(super) fn pod_status(namespace: &Namespace, pod: &MeshedPod, resources: &Resources) -> PodStatus {
    let name = pod.name().to_owned();
    let report = match namespace.fresh_report(pod) {
        Ok(report) => report,
        Err(silence) => {
            return PodStatus {
                namespace: namespace.name.clone(),
                pod: name,
                reason: Some(silence.to_owned()),
                ..Default::default()
            };
        }
    };
    let (policy, reason) = disagreement(namespace, pod, report, resources).unzip();
    let rules = || report.breakers.iter().filter(|it| it.cluster.is_empty());
    let open = |state: fn(&RuleState) -> Option<BreakerState>| {
        let open = report.breakers.iter().filter(|it| state(it) == Some(BreakerState::Opened));
        open.map(|it| rule_title(&it.breaker, &it.rule, &it.cluster)).collect()
    };
    let stuck =
        namespace.stuck_in(&[pod]).into_iter().filter(|(reason, _)| *reason != Reason::ClusterScopedHidden);
    PodStatus {
        namespace: namespace.name.clone(),
        pod: name,
        shard: report.shard.clone(),
        leader: (!report.locks.is_empty()).then_some(report.leader),
        backend: report.backend,
        policy: policy.unwrap_or(PolicyState::InSync),
        reason,
        writes: writes(report, resources),
        rules: rules().count(),
        open: open(|it| Some(it.state)),
        audit_rules: rules().filter(|it| it.audit_state.is_some()).count(),
        audit_open: open(|it| it.audit_state),
        clusters: report.clusters.iter().map(Into::into).collect(),
        shortfalls: report.shortfalls.clone(),
        lock_contention: namespace.lock_contention(&[pod]).map(|(_, message)| message),
        stuck: stuck.map(|(_, message)| message).collect(),
    }
}

fn disagreement(
    namespace: &Namespace,
    pod: &MeshedPod,
    report: &Report,
    resources: &Resources,
) -> Option<(PolicyState, String)> {
    let rejected = || {
        (rejection(&namespace.shards, pod, report))
            .or_else(|| rejection(&namespace.breakers, pod, report))
            .or_else(|| rejection(&namespace.faults, pod, report))
    };
    (report.not_ready.clone().map(|why| (PolicyState::NotReady, why)))
        .or_else(|| unsettled(namespace, pod, report))
        .or_else(|| Some((PolicyState::Rejected, rejected()?)))
        .or_else(|| Some((PolicyState::Behind, lag(pod, report, resources)?)))
}

fn unsettled(namespace: &Namespace, pod: &MeshedPod, report: &Report) -> Option<(PolicyState, String)> {
    let is_fenced = namespace.leases.get(&pod.uid)?.orders.as_ref().is_some_and(|it| !it.fence.is_open());
    let is_relisting = !report.handover.relisting.is_empty();
    if report.drift.is_none() && !is_fenced && !is_relisting {
        return None;
    }
    let board = namespace.board();
    let awaited = board.parties.iter().find(|it| it.uid() == pod.uid).and_then(|it| board.awaited(it));
    match (&report.drift, awaited) {
        (Some(drift), Some(it)) => Some((PolicyState::OlderShard, format!("{drift}; {}", it.message))),
        (Some(drift), None) => Some((PolicyState::OlderShard, drift.clone())),
        (None, awaited) => Some((PolicyState::HandingOver, awaited?.message)),
    }
}

/// As `breaker/rule`, or `breaker/rule@cluster` for its buckets in another cluster.
pub fn rule_title(breaker: &str, rule: &str, cluster: &str) -> String {
    format!("{breaker}/{rule}{}{cluster}", if cluster.is_empty() { "" } else { "@" })
}

/// An agent reports every resource that it has rejected, also those that are for other pods.
fn rejection<R: Kind>(all: &[Observed<R>], pod: &MeshedPod, report: &Report) -> Option<String> {
    let mut concerning = all.iter().map(|it| &it.resource).filter(|it| pod.identity.meets(it.selector()));
    concerning.find_map(|it| report.held(it)?.error.clone())
}

fn lag(pod: &MeshedPod, report: &Report, resources: &Resources) -> Option<String> {
    fn version(resource: &impl Kind, report: &Report) -> (String, bool) {
        (title(resource), report.is_current(resource))
    }
    let shard = resources.shards.iter().filter(|it| it.metadata.name == report.shard);
    let due: Vec<_> = (shard.map(|it| version(it, report)))
        .chain(resources.breakers_for(&pod.identity).map(|it| version(it, report)))
        .chain(resources.faults_for(&pod.identity).map(|it| version(it, report)))
        .collect();
    if let Some((missing, _)) = due.iter().find(|(_, is_current)| !is_current) {
        return Some(format!("its agent does not have the latest {missing} yet"));
    }
    let held = report.resources.iter().filter(|it| it.error.is_none());
    let spent =
        held.map(|it| format!("{}/{}", it.kind, it.name)).find(|it| due.iter().all(|due| due.0 != *it));
    spent.map(|spent| format!("its agent still enforces {spent}"))
}

fn writes(report: &Report, resources: &Resources) -> Option<Writes> {
    let held = report.resources.iter().filter(|it| it.kind == "CircuitBreaker" && it.generation.is_some());
    let in_force = held.map(|held| {
        let is_it = |it: &&CircuitBreaker| it.name_any() == held.name && report.is_current(*it);
        resources.breakers.iter().find(is_it).map(|it| it.spec.writes)
    });
    let modes: Vec<_> = in_force.chain(report.shadow.then_some(Some(Writes::DryRun))).collect();
    let strictest =
        [Some(Writes::Paused), None, Some(Writes::DryRun)].into_iter().find(|it| modes.contains(it));
    strictest.unwrap_or(Some(Writes::Allowed))
}

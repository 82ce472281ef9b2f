//! The spec of `root.rollout`, and the status that holds all of a rollout's state.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::is_default;
use super::rehearsal::{RehearsalResult, RehearsalSpec, RehearsalStatus};
use super::request_counts::RequestCounts;

/// The most seconds that an interval or a deadline may have: a day.
pub const MAX_SECONDS: u32 = 86_400;
/// The most checks that may be asked for.
pub const MAX_CHECKS: u32 = 10_000;

/// Takes each new pod template of the workload to the first shard, and then to one shard after another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutSpec {
    /// How each shard is judged before the next one is updated.
    #[serde(skip_serializing_if = "is_default")]
    pub analysis: RolloutAnalysisSpec,
    /// Where to wait for `ctrlmesh rollout promote`. The default is Never.
    #[serde(skip_serializing_if = "is_default")]
    pub approval: RolloutApproval,
    /// Until the rollout is complete, the canary's writes to objects that every shard sees are dry runs.
    #[serde(skip_serializing_if = "is_default")]
    pub dry_run_shared: bool,
    /// How long a shard may go without passing a check before the rollout fails. The default is 600.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = MAX_SECONDS))]
    pub progress_deadline_seconds: Option<u32>,
    /// Before any shard gets a new revision, plan it. If it would delete anything or change too much, or the plan
    /// cannot tell, wait for `ctrlmesh rollout promote`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<RehearsalSpec>,
}

/// Where a rollout waits for a person.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutApproval {
    /// The rollout never waits.
    #[default]
    Never,
    /// The rollout waits once the first shard has passed its analysis.
    AfterCanary,
    /// The rollout waits each time that a shard has passed its analysis.
    AfterEachShard,
}

/// The checks that a shard must pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutAnalysisSpec {
    /// The least time between two checks. The default is 30.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = MAX_SECONDS))]
    pub check_interval_seconds: Option<u32>,
    /// The rollout fails when this many checks of one step have failed. The default is 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = MAX_CHECKS))]
    pub check_failed_times: Option<u32>,
    /// A shard passes when this many checks have, with no failure between them. The default is 4.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = MAX_CHECKS))]
    pub check_passed_times: Option<u32>,
    /// No check passes until the canary has made this many writes. The default is 0.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "i32", range(min = 0, max = i32::MAX))]
    pub min_writes: u32,
    /// What is checked. With none: errorRate up to 0.05, deleteRate up to 3, and no openBreakers or restarts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<RolloutMetricSpec>,
}

/// A figure, and the range that it must stay in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutMetricSpec {
    /// errorRate, writeRate, deleteRate, openBreakers or restarts; with a query, any other name.
    pub name: String,
    /// The lowest value that passes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<Number>,
    /// The highest value that passes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<Number>,
    /// PromQL, for the manager's Prometheus. $namespace, $shard, $pods, $revision and $interval are filled in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
}

/// Where a root's rollout stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutStatus {
    /// The workload, as Kind/name.
    pub workload: String,
    /// What is going on.
    pub phase: RolloutPhase,
    /// When the phase began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// What it waits for.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The approved revision of every shard that is not in updatedShards. A revision is a hash of a pod template.
    pub stable_revision: String,
    /// The revision that is being rolled out, or that was rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_revision: Option<String>,
    /// When the rollout of newRevision, or of the last revision, began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// The shards whose approved revision is newRevision, in the order in which they got it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub updated_shards: Vec<String>,
    /// Why newRevision was rolled back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Set by `ctrlmesh rollout promote --full`: the remaining shards are updated with no analysis or approval.
    #[serde(skip_serializing_if = "is_default")]
    pub promoted_fully: bool,
    /// The plan of newRevision, if the root asks for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<RehearsalStatus>,
    /// The checks of the last of updatedShards.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: RolloutChecks,
    /// What the built-in metrics are computed from.
    #[serde(skip_serializing_if = "is_default")]
    pub traffic: RolloutTraffic,
    /// The last value of the annotation ctrlmesh.kusionstack.io/rollout that the manager has seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_command: Option<String>,
}

/// What a rollout is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    /// The workload's template is the stable revision. A new template leads to `Pending`.
    #[default]
    Stable,
    /// There is a new revision, and no shard has it yet. `Updating` follows when the first shard can take it.
    Pending,
    /// One shard's pods are being replaced. `Analyzing` follows once they run.
    Updating,
    /// The shard's new pods run, and are being checked. If they pass, the rollout waits for approval or goes on to the
    /// next shard; if they fail, it rolls back.
    Analyzing,
    /// The shard has passed its analysis, and waits for `ctrlmesh rollout promote`. The checks go on meanwhile.
    AwaitingApproval,
    /// The rollout has failed or was aborted. The new revision's writes are paused, and its pods are being replaced.
    /// `RolledBack` follows.
    RollingBack,
    /// The new revision's pods have gone, but the workload's template is still the new revision.
    RolledBack,
}

/// How one step's checks have fared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutChecks {
    /// How many have passed since the last failure.
    #[schemars(with = "i32")]
    pub passed: u32,
    /// How many have failed.
    #[schemars(with = "i32")]
    pub failed: u32,
    /// For how long none has passed. Time without a manager, or in a handover, is left out.
    #[schemars(with = "i32")]
    pub stalled_seconds: u32,
    /// When the last one was made, or else when the step began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_time: Option<Time>,
    /// What the last one found.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub readings: Vec<MetricReading>,
}

/// One metric in one check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricReading {
    /// The metric's name.
    pub name: String,
    /// What came of it.
    pub result: ReadingResult,
    /// Its value and shard, or why it has none.
    pub message: String,
}

/// What came of reading a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum ReadingResult {
    /// The metric is in its range.
    Passed,
    /// The metric has no value.
    NoData,
    /// The metric is outside its range.
    Failed,
}

/// The requests that have been made during a rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutTraffic {
    /// By the pods of the stable revision, in all shards together.
    pub stable: RequestCounts,
    /// By the pods of the new revision, for each shard.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub updated: BTreeMap<String, RequestCounts>,
    /// How much of each agent's own tally is in those, by its pod's UID.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counted: BTreeMap<String, RequestCounts>,
}

impl RolloutStatus {
    /// The revision that `shard`'s pods should have.
    pub fn approved(&self, shard: &str) -> &str {
        let new = self.new_revision.as_deref().filter(|_| self.updated_shards.iter().any(|it| it == shard));
        new.unwrap_or(&self.stable_revision)
    }

    /// Whether the plan of the new revision is being made.
    pub fn is_rehearsing(&self) -> bool {
        self.pending_rehearsal() == Some(RehearsalResult::Running)
    }

    /// Whether the plan of the new revision waits for approval.
    pub fn is_held_by_rehearsal(&self) -> bool {
        self.pending_rehearsal() == Some(RehearsalResult::Held)
    }

    fn pending_rehearsal(&self) -> Option<RehearsalResult> {
        self.rehearsal.as_ref().filter(|_| self.phase == RolloutPhase::Pending).map(|it| it.result)
    }

    /// The shard whose turn it is.
    pub fn current_shard(&self) -> Option<&str> {
        self.updated_shards.last().map(String::as_str)
    }
}

impl RolloutPhase {
    /// Whether some shard runs the new revision, and the rollout has neither completed nor failed.
    pub fn is_in_progress(self) -> bool {
        matches!(self, Self::Updating | Self::Analyzing | Self::AwaitingApproval)
    }
}

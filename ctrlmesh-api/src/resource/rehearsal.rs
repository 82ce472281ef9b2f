//! The spec and the status of a rollout's rehearsal.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The plan that comes before a rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RehearsalSpec {
    /// How many objects the revision may create or change with no approval. With none, any number.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0, max = i32::MAX))]
    pub max_changes: Option<u32>,
    /// For how long each shadow must do nothing new. The default is 20. They get five minutes more than this in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 86_400))]
    pub settle_seconds: Option<u32>,
}

/// What the plan of a new revision has found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RehearsalStatus {
    /// What has come of it.
    pub result: RehearsalResult,
    /// How many objects the revision would create.
    #[schemars(with = "i64")]
    pub create: u32,
    /// How many it would change.
    #[schemars(with = "i64")]
    pub change: u32,
    /// How many it would delete.
    #[schemars(with = "i64")]
    pub delete: u32,
    /// Why it needs approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// What has come of a rehearsal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RehearsalResult {
    /// Its shadows are running.
    #[default]
    Running,
    /// The rollout may go on.
    Passed,
    /// The rollout waits for `ctrlmesh rollout promote`.
    Held,
    /// It was held, and a person has let it go on.
    Approved,
}

impl RehearsalSpec {
    /// For how long each shadow must do nothing new.
    pub fn settle(&self) -> Duration {
        Duration::from_secs(self.settle_seconds.unwrap_or(20).into())
    }

    /// How long the shadows may take to start and settle.
    pub fn timeout(&self) -> Duration {
        self.settle() + Duration::from_mins(5)
    }
}

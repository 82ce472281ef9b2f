//! The orders that the manager gives an agent, and the progress with which the agent confirms them.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use crate::shard_version::ShardVersion;

/// How long after it was sent a write can still be applied: the apiserver's default `--request-timeout`.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// How long after a renewal an agent goes on writing. The rest of the Lease's duration is for clocks that differ.
pub const WRITE_WINDOW: Duration = Duration::from_secs(30);

/// What the manager tells one agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Orders {
    /// Rises with each change to `grant`, `switch` or `fence`.
    pub serial: u64,
    /// The shard that the pod is to be granted next. Only the manager reads this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<ShardVersion>,
    /// The shard that the pod has been granted. Without it, the pod does not start.
    #[serde(rename = "hold", skip_serializing_if = "Option::is_none")]
    pub grant: Option<ShardVersion>,
    /// Whether a pod that runs with another shard is to go over to `grant`. Otherwise it must write nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub switch: bool,
    /// The writes that the agent must refuse.
    #[serde(skip_serializing_if = "FenceMode::is_open")]
    pub fence: FenceMode,
    /// Why the pod has not been granted its claim, or has no claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<String>,
    /// When the manager first saw that an unsharded pod had ended or been deleted. Only the manager reads this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gone_since: Option<Time>,
}

/// The writes that an agent refuses, although it holds the shard.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FenceMode {
    /// No write is refused.
    #[default]
    Open,
    /// Writes to whatever the pod would lose by switching to any of these shards are refused. A second change to the
    /// shard adds an entry, since other pods may rely on the first.
    Keeping(Vec<ShardVersion>),
    /// Only the writes that every shard may make pass, because the pod has started before the old owners were fenced.
    Standby,
    /// Every write is refused.
    Closed,
}

impl FenceMode {
    /// The most shards that [`Self::Keeping`] lists, so that orders stay small however often the ShardingConfigs
    /// change. One more closes the fence.
    pub(crate) const MAX_KEPT: usize = 3;

    /// Tightens the fence, so that the pod can write only to what it keeps in `kept`.
    pub(crate) fn narrow(&mut self, kept: Option<&ShardVersion>) {
        match (&mut *self, kept) {
            (Self::Open, Some(kept)) => *self = Self::Keeping(vec![kept.clone()]),
            (Self::Keeping(all), Some(kept)) if all.contains(kept) => {}
            (Self::Keeping(all), Some(kept)) if all.len() < Self::MAX_KEPT => all.push(kept.clone()),
            _ => *self = Self::Closed,
        }
    }

    /// Whether the fence refuses nothing.
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open)
    }
}

/// The part of an agent's report that says how far it has come in a handover.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HandoverProgress {
    /// The serial of the orders that the agent has in force.
    pub serial: u64,
    /// What its pod sees, or starts with as soon as this report is stored. `None` until it has been granted anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<ShardVersion>,
    /// Whether every write that those orders forbid has ended.
    pub drained: bool,
    /// Whether the agent has stopped, and every write has ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub finished: bool,
    /// The resources whose watches have yet to relist.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub relisting: Vec<String>,
}

//! The commands that a person gives a rollout, through an annotation on its root.
//!
//! A command names the revision, and an approval the shard, so one that arrives late cannot act on the next.

use std::fmt;

use ctrlmesh_api::resource::{RolloutPhase, RolloutStatus};
use k8s_openapi::jiff::Timestamp;

use super::rehearsal::REHEARSAL;

/// What to do with the new revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RolloutAction {
    /// Go on from the named shard, which has passed, or from the rehearsal.
    Promote(String),
    /// Update the remaining shards with no analysis or approval.
    PromoteFully,
    /// Roll back.
    Abort,
    /// Start again after a rollback.
    Retry,
}

/// A person's command to promote, abort or retry one revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManualRolloutCommand {
    /// What to do with the revision.
    pub action: RolloutAction,
    /// The revision that is meant.
    pub revision: String,
}

impl ManualRolloutCommand {
    /// The annotation's value. The time makes a repeat count as a new command.
    pub fn encode(&self, now: Timestamp) -> String {
        format!("{self} {now}")
    }

    /// Parses the annotation's value. Any words after those that the command needs are ignored.
    pub(super) fn decode(annotation: &str) -> Result<Self, String> {
        let (action, revision) = match annotation.split_whitespace().take(3).collect::<Vec<_>>()[..] {
            ["promote", revision, shard] => (RolloutAction::Promote(shard.to_owned()), revision),
            ["promote-full", revision, ..] => (RolloutAction::PromoteFully, revision),
            ["abort", revision, ..] => (RolloutAction::Abort, revision),
            ["retry", revision, ..] => (RolloutAction::Retry, revision),
            _ => {
                return Err(
                    "write `promote REVISION SHARD`, or promote-full, abort or retry and the revision".into(),
                );
            }
        };
        Ok(Self { action, revision: revision.to_owned() })
    }

    /// Why the command cannot be carried out in `status`, or `None` if it can.
    pub fn why_inapplicable(&self, status: &RolloutStatus) -> Option<String> {
        use RolloutPhase::*;
        let Self { action, revision } = self;
        if status.new_revision.as_ref() != Some(revision) {
            return Some(format!("revision {revision} is not being rolled out"));
        }
        let why = match (action, status.phase) {
            (RolloutAction::Promote(shard), AwaitingApproval) if status.current_shard() == Some(shard) => {
                return None;
            }
            (RolloutAction::Promote(step), Pending) if step == REHEARSAL && status.is_held_by_rehearsal() => {
                return None;
            }
            (RolloutAction::PromoteFully | RolloutAction::Retry, RolledBack) => return None,
            (_, RollingBack) => "is being rolled back",
            (RolloutAction::Abort, RolledBack) => "has been rolled back already",
            (RolloutAction::Promote(_), RolledBack) => {
                "has been rolled back; `ctrlmesh rollout retry` starts it again"
            }
            (RolloutAction::Promote(_), _) => {
                "is not waiting for that approval; `promote --full` skips all analysis"
            }
            (RolloutAction::Retry, _) => "has not been rolled back",
            (RolloutAction::PromoteFully | RolloutAction::Abort, _) => return None,
        };
        Some(format!("revision {revision} {why}"))
    }
}

impl fmt::Display for ManualRolloutCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let revision = &self.revision;
        match &self.action {
            RolloutAction::Promote(shard) => write!(f, "promote {revision} {shard}"),
            RolloutAction::PromoteFully => write!(f, "promote-full {revision}"),
            RolloutAction::Abort => write!(f, "abort {revision}"),
            RolloutAction::Retry => write!(f, "retry {revision}"),
        }
    }
}

//! The result of a plan. `ctrlmesh plan -o json` prints it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::record::{RefusedBy, WriteKind, WrittenObjectKey};

/// What a change to an operator would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// What only the changed operator would do, in the order of the objects.
    pub changes: Vec<PlannedChange>,
    /// How many more objects it would write to, as today's operator does too.
    pub left_out: usize,
    /// Each outside `host:port` that it has tried, and whether that was refused.
    pub outside_calls: BTreeMap<String, bool>,
    /// For each divided resource, a namespace in which a shard has read it although it cannot watch it there.
    pub reads_outside_shard: BTreeMap<String, String>,
    /// Why there may be more than [`Self::changes`].
    pub uncertainties: Vec<Uncertainty>,
    /// How the shadows differed from real pods, and what else was left aside.
    pub notes: Vec<String>,
}

/// What would happen to one object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedChange {
    /// The object.
    #[serde(flatten)]
    pub object: WrittenObjectKey,
    /// Whether it would be created, changed or deleted.
    #[serde(rename = "action")]
    pub kind: WriteKind,
    /// The shards that would do it. An unsharded operator has none.
    pub shards: Vec<String>,
    /// Whether they would write different content.
    pub shards_disagree: bool,
    /// How many pods Kubernetes would restart for it.
    pub restarts_pods: u64,
    /// What would refuse it.
    pub refusals: Vec<PlannedRefusal>,
    /// The fields that would change.
    pub fields: Vec<PlannedField>,
}

/// What would happen to one field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PlannedField {
    /// Where it is, as `spec.containers[db].image`.
    pub path: String,
    /// What is shown of its present value.
    pub before: Option<String>,
    /// What is shown of each value that a shadow would give it. `None` removes it.
    pub after: Vec<Option<String>>,
    /// Where a text that is too long to show first differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
}

/// What would refuse a write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PlannedRefusal {
    /// The fence, a breaker, the agent or the apiserver.
    pub by: RefusedBy,
    /// What the operator would be told.
    pub message: String,
    /// The shards that it would refuse.
    pub shards: Vec<String>,
}

/// A reason why a plan cannot tell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Uncertainty {
    /// What sort of reason it is.
    pub cause: UncertaintyCause,
    /// The reason, as a sentence without its full stop.
    pub reason: String,
    /// The end of the log of the shadow that it is about.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub log: String,
}

/// The sorts of reason why a plan cannot tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "`summary` has them")]
pub enum UncertaintyCause {
    Unsettled,
    Stalled,
    OutsideCall,
    NoDryRun,
    Cut,
    UnlistedLock,
    NotApplied,
}

/// What a plan comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PlanVerdict {
    /// The changed operator would do nothing that today's does not.
    NoChanges,
    /// It would.
    Changes,
    /// Not all was seen.
    CannotTell,
}

/// How many objects a plan would create, change and delete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[expect(missing_docs, reason = "the type's own description has them")]
pub struct PlanCounts {
    pub create: usize,
    pub change: usize,
    pub delete: usize,
}

impl UncertaintyCause {
    /// An uncertainty of this sort.
    pub fn because(self, reason: String) -> Uncertainty {
        Uncertainty { cause: self, reason, log: String::new() }
    }

    /// The sort in words. Unlike a reason, they name no object or host.
    pub fn summary(self) -> &'static str {
        match self {
            Self::Unsettled => "a shadow has crashed, or has not led, listed and settled",
            Self::Stalled => "the changed operator seems to be stuck",
            Self::OutsideCall => "a call to an outside host was refused",
            Self::NoDryRun => "a dry run cannot show one of its requests",
            Self::Cut => "there were too many writes to record",
            Self::UnlistedLock => "its shards would compete for one lock",
            Self::NotApplied => "the shadows ran without a part of the change",
        }
    }
}

impl Plan {
    /// What the plan comes to. Any uncertainty outweighs what was seen.
    pub fn verdict(&self) -> PlanVerdict {
        match (self.uncertainties.is_empty(), self.changes.is_empty()) {
            (false, _) => PlanVerdict::CannotTell,
            (true, true) => PlanVerdict::NoChanges,
            (true, false) => PlanVerdict::Changes,
        }
    }

    /// How many objects would be created, changed and deleted, if nothing refused it.
    pub fn counts(&self) -> PlanCounts {
        let count = |kind| self.changes.iter().filter(|it| it.kind == kind).count();
        PlanCounts {
            create: count(WriteKind::Create),
            change: count(WriteKind::Change),
            delete: count(WriteKind::Delete),
        }
    }
}

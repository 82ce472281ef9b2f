//! CircuitBreakers: which requests may pass, and how fast.
//!
//! [`Guards`] is what a pod's CircuitBreakers compile to. It never changes, and turns a request into a
//! [`Bill`]. The [`Ledger`] holds what does change, and outlives edits and restarts. It pays a bill, or
//! gives the [`Trip`] that refuses it. A write is paid for before it is sent, and settled once its [`Fate`] is known.

mod account;
mod backlog;
mod bill;
mod breaker;
mod bucket;
mod compile;
pub mod dry_run;
mod effects;
mod explain;
mod history;
mod index;
mod ledger;
mod levels;
mod matching;
mod objects;
mod outbound;
mod overlap;
mod pin;
mod settle;
mod shadow;
mod shared;
mod snapshot;
mod store;
mod stored;
#[cfg(test)]
mod tests;
mod trip;
mod workload;
mod writes;

use std::collections::BTreeSet;
use std::fmt;
use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use ctrlmesh_api::resource::TriggerPolicy;
use ctrlmesh_wire::selector::{LabelSelector, Labels};

use crate::egress::{Matcher, TrafficRule};
use crate::rule::Pattern;

pub use backlog::{backlog_word, takes_backlog};
pub use bill::{Bill, Removal};
pub use compile::validate;
pub use effects::Cascade;
pub use explain::{Explanation, RuleMatch};
pub use history::{History, REMEMBERED_OBJECTS};
pub use ledger::{Ledger, Verdict};
pub use levels::LevelReport;
pub use objects::TRACKED_OBJECTS;
pub use pin::pin;
pub use settle::{Attempt, Fate, Settlement, Step};
pub use shadow::ShadowRecord;
pub use shared::RuleState;
pub use snapshot::{HotObject, RuleSnapshot};
pub use store::{Boot, Damage, Layout, Record};
pub use stored::{Metadata, StoredObject, Uid, uid_of};
pub use trip::{Cause, Trip};
pub use workload::{Kept, Prepaid, Shrinkage, Workload};
pub use writes::may_write;

/// A moment, as the time since the Unix epoch.
pub type Time = Duration;

/// The CircuitBreakers that apply to one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guards {
    rules: Vec<Arc<Rule>>,
    index: index::Index,
    /// The patterns that pay for what Kubernetes removes.
    cascades: Vec<index::Place>,
    /// Whether any pattern names the verb `create`.
    has_create_rules: bool,
    /// Counts removals for a rollout's `deleteRate`. It has no bucket, and refuses nothing.
    meter: Option<Arc<Rule>>,
    traffic_rules: Vec<TrafficRule>,
    /// The CircuitBreaker that has `writes: Paused`.
    paused_by: Option<String>,
    /// Why writes are dry runs, if they are, as a clause of a refusal.
    dry_run_cause: Option<String>,
    /// Every `leaderElectionName`.
    locks: BTreeSet<String>,
}

/// One entry of `rateLimitings`.
#[derive(Debug, PartialEq, Eq)]
pub struct Rule {
    /// The CircuitBreaker's name.
    pub breaker: String,
    /// Its own name.
    pub name: String,
    /// Whether its refusals are only counted and logged.
    pub audit: bool,
    /// The status code of its refusals.
    pub code: u16,
    /// A digest of both names, by which its state is found.
    id: u64,
    trigger: TriggerPolicy,
    rate: bucket::Rate,
    /// How long its breaker stays open. `None` is until a reset.
    window: Option<Duration>,
    per_object: bool,
    /// A digest of the resource's reset annotation.
    reset: Option<u64>,
    /// The tokens that this reset allows beyond the bucket.
    backlog: u32,
    own_objects_free_for: Duration,
    object_selector: Option<LabelSelector>,
    exempt_selector: Option<LabelSelector>,
    patterns: Vec<Pattern>,
    /// Its `restRules`.
    outbound: Vec<Matcher>,
}

impl Rule {
    /// Where its state for `cluster` is found. A `perObject` rule has one table for all, whose objects name theirs.
    fn id_in(&self, cluster: &str) -> u64 {
        if cluster.is_empty() || self.per_object {
            self.id
        } else {
            digest(&[&self.id.to_le_bytes(), cluster.as_bytes()])
        }
    }

    /// Whether it counts what requests do. The other rules count the requests themselves.
    pub fn counts_effects(&self) -> bool {
        self.trigger == TriggerPolicy::Normal && !self.per_object
    }

    /// Whether it lets the operator delete for free an object that it created `age` ago.
    fn spares_own(&self, age: Option<Duration>) -> bool {
        self.counts_effects() && age.is_some_and(|age| age < self.own_objects_free_for)
    }

    fn has_selectors(&self) -> bool {
        self.object_selector.is_some() || self.exempt_selector.is_some()
    }

    fn selects(&self, labels: &Labels) -> bool {
        self.object_selector.as_ref().is_none_or(|it| it.matches(labels))
            && !self.exempt_selector.as_ref().is_some_and(|it| it.matches(labels))
    }

    /// A real rule always has a name.
    fn is_meter(&self) -> bool {
        self.name.is_empty()
    }

    fn has_bucket(&self) -> bool {
        matches!(self.trigger, TriggerPolicy::Normal | TriggerPolicy::LimiterOnly)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {} of CircuitBreaker {}", self.name, self.breaker)
    }
}

/// 64-bit FNV-1a of `parts`, each followed by a zero byte. It is stored, so it must never change.
fn digest(parts: &[&[u8]]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    for part in parts {
        hasher.write(part);
        hasher.write(&[0]);
    }
    hasher.finish()
}

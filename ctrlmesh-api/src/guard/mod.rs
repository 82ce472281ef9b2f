//! CircuitBreakers: which requests may pass, and how fast.
//!
//! [`Guards`] is what a pod's CircuitBreakers compile to. It never changes, and turns a request into a
//! [`Bill`]. The [`Ledger`] holds what does change, and outlives edits and restarts. It pays a bill, or
//! gives the [`Trip`] that refuses it.

mod account;
mod bill;
mod breaker;
mod bucket;
mod compile;
pub mod dry_run;
mod explain;
mod index;
mod ledger;
mod levels;
mod objects;
mod outbound;
mod overlap;
mod pin;
mod shadow;
mod shared;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod trip;
mod writes;

use std::collections::BTreeSet;
use std::fmt;
use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

pub use bill::Bill;
pub use compile::validate;
pub use explain::{Explanation, RuleMatch};
pub use ledger::{Ledger, Verdict};
pub use levels::LevelReport;
pub use objects::TRACKED_OBJECTS;
pub use pin::pin;
pub use shadow::{ShadowRecord, makes_shadow};
pub use snapshot::{HotObject, RuleSnapshot};
pub use store::{Boot, Damage, Layout, Record};
pub use trip::{Cause, Trip};
pub use writes::may_write;

use crate::egress::{Matcher, TrafficRule};
use crate::resource::TriggerPolicy;
use crate::rule::Pattern;

/// A moment, as the time since the Unix epoch.
pub type Time = Duration;

/// The CircuitBreakers that apply to one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guards {
    rules: Vec<Arc<Rule>>,
    index: index::Index,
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

//! One compiled rule of a CircuitBreaker.

use std::fmt;
use std::time::Duration;

use ctrlmesh_api::resource::TriggerPolicy;
use ctrlmesh_wire::cluster::ClusterId;
use ctrlmesh_wire::selector::{LabelSelector, Labels};

use super::bucket_rate::BucketRate;
use crate::breaker::digest::digest;
use crate::egress::OutboundMatcher;
use crate::request_pattern::RequestPattern;

/// One compiled entry of a CircuitBreaker's `rateLimitings`.
#[derive(Debug, PartialEq, Eq)]
pub struct BreakerRule {
    /// The CircuitBreaker's name.
    pub breaker: String,
    /// The rule's name.
    pub name: String,
    /// Whether the rule has `enforcement: Audit`, so that its refusals are only counted and logged.
    pub audit: bool,
    /// The HTTP status code that the rule refuses with.
    pub code: u16,
    /// A digest of the CircuitBreaker's name and the rule's, under which the rule's state is kept.
    pub(crate) id: u64,
    pub(crate) trigger: TriggerPolicy,
    pub(crate) rate: BucketRate,
    /// The `sleepingWindowSize`, for which the breaker stays open. With `None` it stays open until a reset.
    pub(crate) window: Option<Duration>,
    pub(crate) per_object: bool,
    /// A digest of the resource's reset annotation.
    pub(crate) reset: Option<u64>,
    /// The extra tokens that the reset annotation allows, beyond those of the bucket.
    pub(crate) backlog: u32,
    pub(crate) own_objects_free_for: Duration,
    pub(crate) object_selector: Option<LabelSelector>,
    pub(crate) exempt_selector: Option<LabelSelector>,
    pub(crate) patterns: Vec<RequestPattern>,
    /// The rule's `restRules`, which match calls to outside hosts.
    pub(crate) outbound: Vec<OutboundMatcher>,
}

impl BreakerRule {
    /// The id of the rule `name` of the CircuitBreaker `breaker`. It is stored, so it must never change.
    pub(crate) fn id_of(breaker: &str, name: &str) -> u64 {
        digest(&[breaker.as_bytes(), name.as_bytes()])
    }

    /// The key of the rule's state for `cluster`. A `perObject` rule has one table for all clusters, since each
    /// object's key includes its cluster.
    pub(crate) fn id_in(&self, cluster: &ClusterId) -> u64 {
        if cluster.is_home() || self.per_object {
            self.id
        } else {
            digest(&[&self.id.to_le_bytes(), cluster.stored().as_bytes()])
        }
    }

    /// Whether the rule counts what requests do, such as objects removed, and so refunds a write that fails. The other
    /// rules count the requests themselves.
    pub fn counts_effects(&self) -> bool {
        self.trigger == TriggerPolicy::Normal && !self.per_object
    }

    /// Whether the rule lets the operator delete for free an object that the operator created `age` ago.
    pub(crate) fn is_own_delete_free(&self, age: Option<Duration>) -> bool {
        self.counts_effects() && age.is_some_and(|age| age < self.own_objects_free_for)
    }

    pub(crate) fn has_selectors(&self) -> bool {
        self.object_selector.is_some() || self.exempt_selector.is_some()
    }

    pub(crate) fn selects(&self, labels: &Labels) -> bool {
        self.object_selector.as_ref().is_none_or(|it| it.matches(labels))
            && !self.exempt_selector.as_ref().is_some_and(|it| it.matches(labels))
    }

    /// Whether this is the rule that only counts removals for a rollout. A user's rule always has a name.
    pub(crate) fn is_removal_counter(&self) -> bool {
        self.name.is_empty()
    }

    pub(crate) fn has_bucket(&self) -> bool {
        matches!(self.trigger, TriggerPolicy::Normal | TriggerPolicy::LimiterOnly)
    }

    /// Whether the rule is charged for objects that `pattern` matches and that Kubernetes removes as a side effect.
    pub(crate) fn pays_for_cascades(&self, pattern: &RequestPattern) -> bool {
        !self.per_object
            && match self.trigger {
                TriggerPolicy::Normal | TriggerPolicy::ForceOpened => pattern.covers_deletes(),
                // A limiter counts requests, and a cascade makes none.
                TriggerPolicy::LimiterOnly | TriggerPolicy::ForceClosed => false,
            }
    }
}

impl fmt::Display for BreakerRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rule {} of CircuitBreaker {}", self.name, self.breaker)
    }
}

//! All the compiled rules of one pod. The other files of `rules` and `cost` add the methods.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::pattern_index::{PatternIndex, PatternPosition};
use super::rule::BreakerRule;
use crate::egress::CompiledTrafficInterceptRule;

/// The compiled rules of all the CircuitBreakers that select one pod. An edit of the policy makes a new value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BreakerRules {
    pub(crate) rules: Vec<Arc<BreakerRule>>,
    pub(crate) index: PatternIndex,
    /// The patterns whose rules are charged for objects that Kubernetes removes as a side effect of a request.
    pub(crate) cascades: Vec<PatternPosition>,
    /// Whether any pattern names the verb `create`.
    pub(crate) has_create_rules: bool,
    /// A nameless rule that counts removed objects for a rollout's `deleteRate`. It has no bucket, and refuses
    /// nothing.
    pub(crate) removal_counter: Option<Arc<BreakerRule>>,
    pub(crate) traffic_rules: Vec<CompiledTrafficInterceptRule>,
    /// The CircuitBreaker that has `writes: Paused`.
    pub(crate) paused_by: Option<String>,
    /// Why writes are dry runs, if they are, as a clause of a refusal.
    pub(crate) dry_run_cause: Option<String>,
    /// Every `leaderElectionName`.
    pub(crate) locks: BTreeSet<String>,
}

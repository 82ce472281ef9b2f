//! Snapshots of the rules' state, for metrics and `ctrlmesh top`.

use ctrlmesh_api::resource::{BreakerState, RuleEnforcement};
use ctrlmesh_wire::cluster::ClusterId;
use serde::{Deserialize, Serialize};

use super::breaker_states::BreakerStates;
use super::bucket_breaker::BucketBreaker;
use super::object_table::ObjectBreakerTable;
use super::rule_state::RuleState;
use crate::breaker::rules::BreakerRule;
use crate::breaker::time::EpochTime;

/// The state and counters of one rule at one moment. The counters start at zero when the agent starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleSnapshot {
    /// The CircuitBreaker's name.
    pub breaker: String,
    /// The rule's name.
    pub rule: String,
    /// The cluster that this state is for.
    #[serde(default, skip_serializing_if = "ClusterId::is_home")]
    pub cluster: ClusterId,
    /// Whether the rule is enforced or only audited.
    pub enforcement: RuleEnforcement,
    /// Whether the rule refuses all that it matches.
    pub state: BreakerState,
    /// The whole tokens in its bucket and its backlog. A forced rule has no bucket, and a `perObject` rule has many.
    pub tokens: Option<u32>,
    /// The size of a bucket.
    pub burst: u32,
    /// How many requests the rule let pass.
    pub allowed: u64,
    /// How many requests the rule refused, or under Audit would have.
    pub refused: u64,
    /// How many objects have an open breaker of their own.
    pub open_objects: usize,
    /// How many objects a `perObject` rule tracks.
    #[serde(default)]
    pub tracked_objects: usize,
    /// The rule's busiest objects, the busiest first.
    pub hottest: Vec<ObjectSnapshot>,
}

/// The state and counters of one object of a `perObject` rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectSnapshot {
    /// The object's name for people, such as `deployments.apps shop/web`.
    pub object: String,
    /// The object's requests a minute, weighted to the last minute or so.
    pub per_minute: f64,
    /// How many requests the object has had since it has been tracked.
    pub requests: u64,
    /// How many of those were refused, or under Audit would have been.
    pub refused: u64,
    /// The whole tokens in its bucket.
    pub tokens: u32,
    /// The state of its breaker.
    pub state: BreakerState,
}

impl BreakerStates {
    /// Every rule in force, by resource and name, each with at most `hottest` objects.
    pub fn snapshot(&self, now: EpochTime, hottest: usize) -> Vec<RuleSnapshot> {
        let mut rules: Vec<RuleSnapshot> =
            self.rule_states.values().filter_map(|state| state.snapshot(now, hottest)).collect();
        rules.sort_by(|a, b| (&a.breaker, &a.rule, &a.cluster).cmp(&(&b.breaker, &b.rule, &b.cluster)));
        rules
    }
}

impl RuleState {
    fn snapshot(&self, now: EpochTime, hottest: usize) -> Option<RuleSnapshot> {
        let rule = self.active_rule()?;
        let mut objects: Vec<_> = (self.objects.iter().flat_map(ObjectBreakerTable::entries))
            .map(|entry| (entry, entry.per_minute(now), tokens_and_state(entry.breaker, rule, now)))
            .collect();
        let open_objects = objects.iter().filter(|(.., (_, state))| *state == BreakerState::Opened).count();
        // After a restart no object has a rate yet, and those with the fewest tokens were the busiest.
        objects.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.2.0.cmp(&b.2.0)));
        let tracked_objects = objects.len();
        let hottest =
            objects.into_iter().take(hottest).map(|(entry, per_minute, (tokens, state))| ObjectSnapshot {
                object: entry.object.label.clone(),
                per_minute,
                requests: entry.requests,
                refused: entry.refused,
                tokens,
                state,
            });
        let (tokens, state) = tokens_and_state(self.breaker, rule, now);
        Some(RuleSnapshot {
            breaker: rule.breaker.clone(),
            rule: rule.name.clone(),
            cluster: self.cluster.clone(),
            enforcement: if rule.audit { RuleEnforcement::Audit } else { RuleEnforcement::Enforce },
            state,
            tokens: (rule.has_bucket() && !rule.per_object)
                .then_some(tokens.saturating_add(self.backlog.left(now))),
            burst: rule.rate.burst,
            allowed: self.allowed,
            refused: self.refused,
            open_objects,
            tracked_objects,
            hottest: hottest.collect(),
        })
    }
}

fn tokens_and_state(mut breaker: BucketBreaker, rule: &BreakerRule, now: EpochTime) -> (u32, BreakerState) {
    breaker.advance(rule, now);
    (
        breaker.bucket.tokens(rule.rate),
        if breaker.is_open(rule) { BreakerState::Opened } else { BreakerState::Closed },
    )
}

//! What the rules' state looks like from outside, for metrics and `ctrlmesh top`.

use ctrlmesh_api::resource::{BreakerState, Enforcement, TriggerPolicy};
use serde::{Deserialize, Serialize};

use super::account::Account;
use super::breaker::Breaker;
use super::objects::Table;
use super::{Ledger, Rule, Time};

/// One rule at one moment. Its counts start at zero with the agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleSnapshot {
    /// The CircuitBreaker's name.
    pub breaker: String,
    /// The rule's name.
    pub rule: String,
    /// The cluster that it is for, unless that is the pod's own.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// Whether its refusals are real.
    pub enforcement: Enforcement,
    /// Whether it refuses all that it matches.
    pub state: BreakerState,
    /// The whole tokens in its bucket and its backlog. A forced rule has no bucket, and a `perObject` rule has many.
    pub tokens: Option<u32>,
    /// The size of a bucket.
    pub burst: u32,
    /// The requests that it let pass.
    pub allowed: u64,
    /// The requests that it refused, or under Audit would have.
    pub refused: u64,
    /// How many objects have an open breaker of their own.
    pub open_objects: usize,
    /// How many objects it tracks.
    #[serde(default)]
    pub tracked_objects: usize,
    /// Its busiest objects, the busiest first.
    pub hottest: Vec<HotObject>,
}

/// One object of a `perObject` rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HotObject {
    /// As `deployments.apps shop/web`.
    pub object: String,
    /// Its requests, weighted to the last minute or so.
    pub per_minute: f64,
    /// Its requests since it has been tracked.
    pub requests: u64,
    /// How many of those were refused, or under Audit would have been.
    pub refused: u64,
    /// The whole tokens in its bucket.
    pub tokens: u32,
    /// The state of its breaker.
    pub state: BreakerState,
}

impl Ledger {
    /// Every rule in force, by resource and name, each with at most `hottest` objects.
    pub fn snapshot(&self, now: Time, hottest: usize) -> Vec<RuleSnapshot> {
        let mut rules: Vec<RuleSnapshot> =
            self.accounts.values().filter_map(|account| account.snapshot(now, hottest)).collect();
        rules.sort_by(|a, b| (&a.breaker, &a.rule, &a.cluster).cmp(&(&b.breaker, &b.rule, &b.cluster)));
        rules
    }
}

impl Account {
    fn snapshot(&self, now: Time, hottest: usize) -> Option<RuleSnapshot> {
        let rule = self.in_force()?;
        let mut objects: Vec<_> = (self.objects.iter().flat_map(Table::entries))
            .map(|entry| (entry, entry.per_minute(now), read(entry.breaker, rule, now)))
            .collect();
        let open_objects = objects.iter().filter(|(.., (_, state))| *state == BreakerState::Opened).count();
        // After a restart no object has a rate yet, and those with the fewest tokens were the busiest.
        objects.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.2.0.cmp(&b.2.0)));
        let tracked_objects = objects.len();
        let hottest =
            objects.into_iter().take(hottest).map(|(entry, per_minute, (tokens, state))| HotObject {
                object: entry.object.label.clone(),
                per_minute,
                requests: entry.requests,
                refused: entry.refused,
                tokens,
                state,
            });
        let (tokens, state) = read(self.breaker, rule, now);
        Some(RuleSnapshot {
            breaker: rule.breaker.clone(),
            rule: rule.name.clone(),
            cluster: self.cluster.clone(),
            enforcement: if rule.audit { Enforcement::Audit } else { Enforcement::Enforce },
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

fn read(mut breaker: Breaker, rule: &Rule, now: Time) -> (u32, BreakerState) {
    breaker.advance(rule, now);
    let is_open = rule.trigger == TriggerPolicy::ForceOpened || breaker.open_since().is_some();
    (breaker.bucket.tokens(rule.rate), if is_open { BreakerState::Opened } else { BreakerState::Closed })
}

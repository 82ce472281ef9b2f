//! The state of every rule of one pod, and how it is carried over an edit of the policy.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ctrlmesh_api::resource::BucketLevel;
use ctrlmesh_wire::cluster::{ClusterId, MAX_CLUSTERS};

use super::bucket_breaker::{BreakerPhase, BucketBreaker};
use super::object_history::ObjectHistory;
use super::rule_state::RuleState;
use super::token_bucket::TokenBucket;
use crate::breaker::rules::{BreakerRule, BreakerRules};
use crate::breaker::time::EpochTime;

/// How long the state of a rule outlasts the rule. Saving a file in place, or `kubectl replace --force`,
/// takes a rule away for a moment, and that must not close its breaker.
const REMOVED_RULE_GRACE: Duration = Duration::from_secs(60);

/// The name under which all clusters after the first [`MAX_CLUSTERS`] share buckets. No real cluster can have it.
static OTHER_CLUSTERS: LazyLock<ClusterId> = LazyLock::new(|| ClusterId::Other("(others)".to_owned()));

/// The bucket levels and breaker states of all the rules of one pod. They outlast edits of the policy, and restarts.
#[derive(Debug, Default)]
pub struct BreakerStates {
    /// The state of each rule in each cluster, by [`Self::id_in`].
    pub(super) rule_states: BTreeMap<u64, RuleState>,
    pub(super) levels: SharedBucketLevels,
    /// The clusters, besides the pod's own, that have rule states. A rule gets one for a cluster with its first
    /// request there.
    clusters: BTreeSet<ClusterId>,
    /// Whether the state file was unreadable, and no policy has been applied since.
    lost: bool,
    /// The objects that are free to delete. They are stored in a journal of their own, and not in the state file.
    pub history: ObjectHistory,
    /// The id of the latest reservation of tokens for a write.
    pub(super) last_reservation_id: u64,
}

/// The bucket levels that a pod has inherited from other pods, and those that it has reported to them.
#[derive(Debug, Default)]
pub(super) struct SharedBucketLevels {
    /// The levels that this pod's predecessors left, by the id of their rule.
    pub inherited: HashMap<u64, Vec<BucketLevel>>,
    pub is_leader: bool,
    /// For each rule state, the highest level that the Lease may hold. A bucket that is missing here may be full
    /// there.
    pub reported: HashMap<u64, TokenBucket>,
    /// How many charges have taken a bucket too far below its reported level.
    pub urgent_charges: u64,
}

impl BreakerStates {
    /// The state to use when the state file cannot be read: the first policy's breakers start open.
    pub fn lost() -> Self {
        Self { lost: true, ..Self::default() }
    }

    /// Carries the state over to the rules of a new policy. The state file must be written whole afterwards.
    pub fn apply_rules(&mut self, compiled: &BreakerRules, now: EpochTime) {
        let mut former = std::mem::take(&mut self.rule_states);
        former.retain(|_, state| {
            state.removed_at.is_none_or(|removed_at| now.saturating_sub(removed_at) < REMOVED_RULE_GRACE)
        });
        self.clusters = former.values().map(|it| it.cluster.clone()).filter(|it| !it.is_home()).collect();
        for rule in &compiled.rules {
            let is_same =
                |it: &RuleState| it.removed_at.is_none() || it.rule.as_ref().is_none_or(|old| old == rule);
            let state = match former.remove(&rule.id).filter(is_same) {
                Some(mut state) => {
                    state.apply_edit(rule, now);
                    state
                }
                None if self.lost && !rule.audit => RuleState::for_rule(rule, BucketBreaker::lost(rule, now)),
                None => RuleState::for_rule(rule, BucketBreaker::new(rule.rate, now)),
            };
            self.rule_states.insert(rule.id, state);
            for id in self.clusters.iter().map(|cluster| rule.id_in(cluster)).filter(|id| *id != rule.id) {
                if let Some(mut state) = former.remove(&id).filter(is_same) {
                    state.apply_edit(rule, now);
                    self.rule_states.insert(id, state);
                }
            }
        }
        for (id, mut state) in former {
            state.removed_at.get_or_insert(now);
            self.rule_states.insert(id, state);
        }
        self.lost = false;
        self.assign_records();
    }

    /// Creates the state of `rule` for `cluster` if it has none. Returns whether it did.
    pub(super) fn ensure_state_in(
        &mut self,
        cluster: &ClusterId,
        rule: &BreakerRule,
        now: EpochTime,
    ) -> bool {
        let Some(home) = self.rule_states.get(&rule.id) else { return false };
        let Some(rule) = home.active_rule().map(Arc::clone) else { return false };
        let (cluster, id) = (self.bucket_cluster(cluster).to_owned(), self.id_in(cluster, &rule));
        if self.rule_states.get(&id).is_some_and(|state| state.active_rule().is_some()) {
            return false;
        }
        // A damaged file has lost this cluster's state too.
        let is_lost = matches!(home.breaker.state, BreakerPhase::Lost { .. });
        let breaker = if is_lost { home.breaker } else { BucketBreaker::new(rule.rate, now) };
        self.rule_states.insert(
            id,
            RuleState {
                cluster: cluster.clone(),
                settings: home.settings,
                ..RuleState::for_rule(&rule, breaker)
            },
        );
        self.clusters.insert(cluster);
        self.assign_records();
        true
    }

    /// The key of the state of `rule` for `cluster`.
    pub(super) fn id_in(&self, cluster: &ClusterId, rule: &BreakerRule) -> u64 {
        self.rule_states
            .get(&rule.id)
            .filter(|_| !cluster.is_home())
            .and_then(RuleState::active_rule)
            .map_or(rule.id, |rule| rule.id_in(self.bucket_cluster(cluster)))
    }

    fn bucket_cluster<'a>(&self, cluster: &'a ClusterId) -> &'a ClusterId {
        if self.clusters.len() < MAX_CLUSTERS || self.clusters.contains(cluster) {
            cluster
        } else {
            &OTHER_CLUSTERS
        }
    }

    /// Works out where each rule's records start in the state file. Record 0 is the header.
    pub(super) fn assign_records(&mut self) {
        let mut next = 1;
        for state in self.rule_states.values_mut() {
            state.first_record = next;
            next += state.object_records() + 1;
        }
    }
}

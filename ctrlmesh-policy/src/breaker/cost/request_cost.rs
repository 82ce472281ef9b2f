//! The cost of a request: how many tokens each rule that applies to it would take.

use std::sync::Arc;

use ctrlmesh_api::resource::TriggerPolicy;
use ctrlmesh_wire::cluster::ClusterId;

use super::object_key::{ObjectKey, TRACKED_OBJECTS};
use super::prepaid::PrepaidPods;
use super::removal::ObjectRemoval;
use super::stored_object::UidDigest;
use crate::breaker::rules::BreakerRule;

/// Stands in for the UID of an object that a delete names, and that could not be looked up.
pub(crate) const UNKNOWN_UID: UidDigest = 0;
/// How many UIDs one rule's cost keeps. An object whose UID is kept is charged only once.
const MAX_UIDS: usize = 8192;

/// The tokens that a request costs, rule by rule. Either every enforced rule is charged, or none is.
#[derive(Clone, Debug, Default)]
pub struct TokenCost {
    pub(crate) rule_costs: Vec<RuleCost>,
    /// The cluster whose buckets are charged.
    pub(crate) cluster: ClusterId,
    /// Whether counting objects stopped early, because the cost was already more than a full bucket.
    pub(crate) is_incomplete: bool,
    /// The further cost of an update or apply of an existing object, due only if it creates the object after all.
    pub(crate) if_created: Vec<RuleCost>,
    /// The object that a delete is expected to remove.
    pub(crate) target: Option<UidDigest>,
    /// The rules to charge if the delete turns out to remove another object of the same name.
    pub(crate) target_rules: Vec<Arc<BreakerRule>>,
    /// Identifies the tokens that are reserved for the write while it is in flight.
    pub(crate) reservation_id: u64,
    /// The pods of shrinking workloads that the request pays for in advance.
    pub prepaid: Vec<PrepaidPods>,
    /// The workloads that the request removes with their pods, which a later write must not pay for again.
    pub workloads: Vec<UidDigest>,
    /// Whether the object was not found, so that even an open breaker should ask what the apiserver would answer.
    pub is_absent: bool,
    /// Whether to record the object that the request creates, so that the operator can delete it again for free.
    pub remembers_creation: bool,
    /// Whether the request is charged as a write but sent as a dry run, so that there is nothing to record.
    pub is_dry_run: bool,
}

/// What a request costs under one rule.
#[derive(Clone, Debug)]
pub(crate) struct RuleCost {
    pub rule: Arc<BreakerRule>,
    /// How many tokens it takes from the rule's own bucket.
    pub tokens: u32,
    /// The objects that some of those tokens are for.
    pub uids: Vec<UidDigest>,
    /// Under `perObject`, the objects that each pay one token from their own bucket.
    pub objects: Vec<ObjectKey>,
    /// Why the objects could not be counted, if they could not. The rule then refuses the request.
    pub uncounted: Option<String>,
    /// Whether this cost is due only if an update or apply creates its object.
    pub is_for_creation: bool,
}

impl TokenCost {
    /// Whether there is nothing to pay, and nothing to learn from the reply.
    pub fn is_empty(&self) -> bool {
        self.rule_costs.is_empty()
            && self.if_created.is_empty()
            && self.target_rules.is_empty()
            && self.prepaid.is_empty()
            && !self.remembers_creation
    }

    /// Whether a rule that counts effects is charged a token.
    pub fn has_effects(&self) -> bool {
        self.rule_costs.iter().any(|it| it.rule.counts_effects() && it.tokens > 0)
    }

    /// Whether finishing the write needs the object's UID from a reply with the status `code`.
    pub fn needs_uid(&self, code: u16) -> bool {
        match code {
            201 => self.remembers_creation,
            200 | 202 => !self.target_rules.is_empty(),
            _ => false,
        }
    }

    /// The part of the cost that is never refunded: that of the rules that count requests.
    pub fn unrefundable_part(&self) -> Self {
        let rule_costs = self.rule_costs.iter().filter(|it| !it.rule.counts_effects()).cloned().collect();
        Self { rule_costs, cluster: self.cluster.clone(), ..Self::default() }
    }

    /// Whether a rule applies that is not under Audit.
    pub fn is_enforced(&self) -> bool {
        self.rule_costs.iter().any(|it| !it.rule.audit && !it.is_free())
    }

    /// Whether even full buckets could not pay this cost, so that there is no point in counting more objects.
    pub fn is_unpayable(&self) -> bool {
        self.rule_costs.iter().filter(|it| !it.rule.audit).any(|it| {
            it.rule.trigger != TriggerPolicy::ForceClosed
                && (it.tokens > it.rule.rate.burst.saturating_add(it.rule.backlog) || it.uncounted.is_some())
        })
    }

    /// Notes that the objects which `rule` charges for could not be counted.
    pub fn mark_uncounted(&mut self, rule: &Arc<BreakerRule>, why: &str) {
        self.for_rule(rule).uncounted = Some(why.to_owned());
    }

    /// Notes that counting stopped at [`Self::is_unpayable`]. If an edit then loosens the rule, part of a
    /// count must not pass for all of it.
    pub fn mark_incomplete(&mut self) {
        self.is_incomplete = true;
    }

    /// Adds an object that the request itself deletes. A rule that counts requests pays even for a free one.
    pub(super) fn add_direct(&mut self, rule: &Arc<BreakerRule>, removal: &ObjectRemoval) {
        if !rule.counts_effects() {
            self.for_rule(rule).add(|| ObjectKey::of(&removal.request));
        } else if removal.costs(rule) {
            self.for_rule(rule).add_removal(removal);
        }
    }

    /// The cost under `rule`, which is added if there is none yet.
    pub(crate) fn for_rule(&mut self, rule: &Arc<BreakerRule>) -> &mut RuleCost {
        let position =
            self.rule_costs.iter().position(|it| it.rule.id == rule.id).unwrap_or(self.rule_costs.len());
        if position == self.rule_costs.len() {
            self.rule_costs.push(RuleCost::new(rule));
        }
        &mut self.rule_costs[position]
    }
}

impl RuleCost {
    pub fn new(rule: &Arc<BreakerRule>) -> Self {
        let (uids, objects) = Default::default();
        Self { rule: Arc::clone(rule), tokens: 0, uids, objects, uncounted: None, is_for_creation: false }
    }

    /// Whether even an open breaker lets the request pass, because it does nothing that the rule counts.
    pub fn is_free(&self) -> bool {
        self.rule.counts_effects() && self.tokens == 0 && self.uncounted.is_none()
    }

    pub fn add_removal(&mut self, removal: &ObjectRemoval) {
        self.tokens = self.tokens.saturating_add(removal.count);
        if self.uids.len() < MAX_UIDS {
            self.uids.extend(removal.uid);
        }
    }

    /// Adds one token: from the bucket of `object` under `perObject`, and otherwise from the rule's own.
    pub fn add(&mut self, object: impl FnOnce() -> ObjectKey) {
        if !self.rule.per_object {
            self.tokens = self.tokens.saturating_add(1);
        } else if self.objects.len() < TRACKED_OBJECTS {
            self.objects.push(object());
        } else if self.uncounted.is_none() {
            self.uncounted = Some(format!("a perObject rule tracks only {TRACKED_OBJECTS}"));
        }
    }
}

//! The state of one rule in one cluster: its breakers, its backlog, and the tokens that writes in flight have
//! reserved.

use std::sync::Arc;
use std::time::Duration;

use ctrlmesh_wire::cluster::ClusterId;

use super::backlog::BacklogTokens;
use super::bucket_breaker::{BucketBreaker, BucketRefusal};
use super::object_table::ObjectBreakerTable;
use super::rule_refusal::{RuleRefusal, RuleRefusalCause};
use crate::breaker::cost::{RuleCost, TRACKED_OBJECTS};
use crate::breaker::rules::{BreakerRule, BucketRate};
use crate::breaker::time::EpochTime;

/// The settings that a rule had when its state was last updated. Comparing them with the rule shows how it was edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RuleSettings {
    pub rate: BucketRate,
    pub audit: bool,
    /// A digest of the last value that the reset annotation had.
    pub reset: Option<u64>,
}

/// Identifies one of a rule's breakers: that of a tracked object, by its position in the table, or the rule's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum BreakerIndex {
    Object(usize),
    Rule,
}

/// Whether a `Normal` rule could pay for a write, from the best case to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TokenAvailability {
    /// The bucket and the backlog have enough tokens.
    Payable,
    /// The rule could pay only if writes in flight are rejected and refunded.
    Busy,
    /// The rule could not pay even after all refunds, so the write would open the breaker.
    WouldOpen,
    /// The breaker is open already.
    Open,
}

/// The tokens that one write in flight has taken from a rule.
#[derive(Clone, Copy, Debug)]
pub(super) struct ReservedTokens {
    reservation_id: u64,
    from_bucket: u32,
    from_backlog: u32,
}

/// All that changes about one rule in one cluster.
#[derive(Debug)]
pub(super) struct RuleState {
    /// The rule is `None` between reading the state file and loading the first policy that has it.
    pub rule: Option<Arc<BreakerRule>>,
    /// When the rule left the policy.
    pub removed_at: Option<EpochTime>,
    /// The cluster that this state is for.
    pub cluster: ClusterId,
    pub settings: RuleSettings,
    /// Under `perObject`, this is the breaker of the objects that find no room in the table.
    pub breaker: BucketBreaker,
    pub objects: Option<ObjectBreakerTable>,
    pub backlog: BacklogTokens,
    pub reservations: Vec<ReservedTokens>,
    /// The index of the rule's first record in the state file.
    pub first_record: usize,
    /// How many requests the rule has let pass since the agent started.
    pub allowed: u64,
    /// How many requests the rule has refused since then, or under Audit would have.
    pub refused: u64,
}

impl RuleState {
    pub fn new(settings: RuleSettings, breaker: BucketBreaker, objects: Option<ObjectBreakerTable>) -> Self {
        Self {
            rule: None,
            removed_at: None,
            cluster: ClusterId::Home,
            settings,
            breaker,
            objects,
            backlog: BacklogTokens::default(),
            reservations: Vec::new(),
            first_record: 0,
            allowed: 0,
            refused: 0,
        }
    }

    pub fn for_rule(rule: &Arc<BreakerRule>, breaker: BucketBreaker) -> Self {
        let settings = RuleSettings { rate: rule.rate, audit: rule.audit, reset: rule.reset };
        Self {
            rule: Some(Arc::clone(rule)),
            ..Self::new(settings, breaker, rule.per_object.then(ObjectBreakerTable::default))
        }
    }

    /// Carries the state over to `rule` as it now reads.
    pub fn apply_edit(&mut self, rule: &Arc<BreakerRule>, now: EpochTime) {
        let old = self.settings;
        let was_reset = rule.reset.is_some() && rule.reset != old.reset;
        // What a rule under Audit would have refused must not become a real refusal the moment that it is enforced.
        if was_reset || (old.audit && !rule.audit) {
            (self.breaker, self.objects) = (BucketBreaker::new(rule.rate, now), None);
            self.reservations.clear();
            self.backlog = BacklogTokens::new(if was_reset { rule.backlog } else { 0 }, now);
        } else {
            let objects =
                self.objects.iter_mut().flat_map(ObjectBreakerTable::entries_mut).map(|it| &mut it.breaker);
            for breaker in objects.chain([&mut self.breaker]) {
                // A window that has ended must not be reopened by a longer one.
                self.rule.iter().for_each(|old| breaker.advance(old, now));
                breaker.adapt(old.rate, rule, now);
            }
        }
        self.objects = rule.per_object.then(|| self.objects.take().unwrap_or_default());
        self.settings = RuleSettings { rate: rule.rate, audit: rule.audit, reset: rule.reset.or(old.reset) };
        (self.rule, self.removed_at) = (Some(Arc::clone(rule)), None);
    }

    /// The rule, while it is in force.
    pub fn active_rule(&self) -> Option<&Arc<BreakerRule>> {
        self.rule.as_ref().filter(|_| self.removed_at.is_none())
    }

    /// Whether `cost` tokens could be taken now. Changes nothing.
    pub fn affordability(&self, cost: u32, now: EpochTime) -> TokenAvailability {
        let Some(rule) = self.active_rule().filter(|rule| rule.counts_effects()) else {
            return TokenAvailability::Payable;
        };
        let mut breaker = self.breaker;
        breaker.advance(rule, now);
        let (tokens, backlog) = (breaker.bucket.tokens(rule.rate), self.backlog.left(now));
        let held = |part: fn(&ReservedTokens) -> u32| {
            self.reservations.iter().map(part).fold(0, u32::saturating_add)
        };
        let at_best = (tokens.saturating_add(held(|it| it.from_bucket)).min(rule.rate.burst))
            .saturating_add(backlog.saturating_add(held(|it| it.from_backlog)));
        match breaker.open_since() {
            Some(_) => TokenAvailability::Open,
            None if cost <= tokens.saturating_add(backlog) => TokenAvailability::Payable,
            None if cost <= at_best => TokenAvailability::Busy,
            None => TokenAvailability::WouldOpen,
        }
    }

    /// Returns how many tokens `rule_cost` would take from the rule's own bucket, or why the rule refuses. This takes
    /// no tokens, but may open a breaker, which it then adds to `changed`.
    pub fn check(
        &mut self,
        rule: &Arc<BreakerRule>,
        rule_cost: &RuleCost,
        is_late: bool,
        now: EpochTime,
        changed: &mut Vec<BreakerIndex>,
    ) -> Result<u32, RuleRefusal> {
        let refusal = |BucketRefusal { cause, wait }, object: Option<String>| {
            let detail = object.or_else(|| self.cluster.other().map(|name| format!("cluster {name}")));
            RuleRefusal { rule: Arc::clone(rule), cause, detail, wait }
        };
        self.breaker.check(rule, 0, now).map_err(|denial| refusal(denial, None))?;
        if let Some(why) = &rule_cost.uncounted {
            return Err(RuleRefusal::uncounted(rule, why));
        }
        let mut cost = rule_cost.tokens;
        for object in &rule_cost.objects {
            let Some((position, entry)) = self.objects.as_mut().and_then(|it| it.track(object, rule, now))
            else {
                cost = cost.saturating_add(1);
                continue;
            };
            entry.count_request(now);
            if let Err(denial) = entry.breaker.check(rule, 1, now) {
                entry.refused += 1;
                changed.extend(denial.opened().then_some(BreakerIndex::Object(position)));
                return Err(refusal(denial, Some(object.label.clone())));
            }
        }
        if !is_late && self.affordability(cost, now) == TokenAvailability::Busy {
            return Err(refusal(
                BucketRefusal { cause: RuleRefusalCause::Busy, wait: Some(Duration::from_secs(1)) },
                None,
            ));
        }
        let backlog = self.backlog.left(now);
        self.breaker.check(rule, cost.saturating_sub(backlog), now).map(|()| cost).map_err(|mut denial| {
            if let RuleRefusalCause::TooFewTokens { cost, tokens }
            | RuleRefusalCause::Opened { cost, tokens } = &mut denial.cause
            {
                (*cost, *tokens) = (cost.saturating_add(backlog), tokens.saturating_add(backlog));
            }
            changed.extend(denial.opened().then_some(BreakerIndex::Rule));
            refusal(denial, None)
        })
    }

    /// Takes the tokens that [`Self::check`] found to be due. With a `reservation_id`, [`Self::release`] can refund
    /// them.
    pub fn pay(
        &mut self,
        rule_cost: &RuleCost,
        cost: u32,
        reservation_id: Option<u64>,
        now: EpochTime,
        changed: &mut Vec<BreakerIndex>,
    ) {
        let rate = self.settings.rate;
        if cost > 0 && rate != BucketRate::NONE {
            let from_backlog = cost.min(self.backlog.left(now));
            let from_bucket = cost - from_backlog;
            self.backlog.tokens -= from_backlog;
            self.breaker.bucket.take(rate, from_bucket);
            self.reservations.extend(reservation_id.map(|reservation_id| ReservedTokens {
                reservation_id,
                from_bucket,
                from_backlog,
            }));
            changed.push(BreakerIndex::Rule);
        }
        for object in &rule_cost.objects {
            if let Some((position, entry)) = self.objects.as_mut().and_then(|it| it.find(object)) {
                entry.breaker.bucket.take(rate, 1);
                changed.push(BreakerIndex::Object(position));
            }
        }
        self.allowed += 1;
    }

    /// Ends a reservation and refunds `refund` of its tokens, unless a reset has ended it already. Returns whether the
    /// bucket's level may have changed.
    pub fn release(&mut self, reservation_id: u64, refund: u32, now: EpochTime) -> bool {
        let Some(at) =
            self.reservations.iter().position(|reserved| reserved.reservation_id == reservation_id)
        else {
            return false;
        };
        let (reserved, rate) = (self.reservations.swap_remove(at), self.settings.rate);
        let to_bucket = refund.min(reserved.from_bucket);
        self.breaker.bucket.refill(rate, now);
        self.breaker.bucket.give_back(rate, to_bucket);
        self.backlog.tokens =
            self.backlog.tokens.saturating_add((refund - to_bucket).min(reserved.from_backlog));
        refund > 0
    }

    /// How many records of the state file the rule has for objects.
    pub(super) fn object_records(&self) -> usize {
        if self.objects.is_some() { TRACKED_OBJECTS } else { 0 }
    }
}

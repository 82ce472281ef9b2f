//! Charges a request's cost to the buckets of all its rules, or refuses it.

use std::time::Duration;

use super::breaker_states::BreakerStates;
use super::file::StateFileRecord;
use super::rule_refusal::RuleRefusal;
use crate::breaker::cost::{RuleCost, TokenCost};
use crate::breaker::time::EpochTime;

/// When a cost is charged, and whether it can be refunded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ChargeKind {
    /// Charged before the request is sent, and never refunded.
    Final,
    /// Charged before a write is sent, and refunded as far as the write turns out to have done nothing.
    Reserved,
    /// Charged after a write that did more than was reserved for it. It cannot wait for other writes' refunds.
    Late,
}

/// The result of charging a [`TokenCost`]: which rules refuse it, and what to save.
#[derive(Debug, Default)]
pub struct ChargeResult {
    /// The rules that refuse the request, or under Audit would.
    pub refusals: Vec<RuleRefusal>,
    /// What to write to the state file before the request is forwarded.
    pub records: Vec<StateFileRecord>,
    /// Whether the state file must be written whole instead, because it has gained records.
    pub has_grown: bool,
}

impl ChargeResult {
    pub(super) fn merge(&mut self, other: Self) {
        self.refusals.extend(other.refusals);
        self.records.extend(other.records);
        self.has_grown |= other.has_grown;
    }

    /// The refusal to answer the caller with, if an enforced rule refuses. Of several, it is the one that lasts
    /// longest.
    pub fn refusal(&self) -> Option<&RuleRefusal> {
        let enforced = self.refusals.iter().filter(|refusal| !refusal.rule.audit);
        enforced.max_by_key(|refusal| refusal.wait.unwrap_or(Duration::MAX))
    }
}

impl BreakerStates {
    /// Charges `cost` with no refund, if every enforced rule can pay. Otherwise no rule is charged anything.
    pub fn charge(&mut self, cost: &TokenCost, now: EpochTime) -> ChargeResult {
        self.pay(cost, ChargeKind::Final, now)
    }

    pub(super) fn pay(&mut self, cost: &TokenCost, kind: ChargeKind, now: EpochTime) -> ChargeResult {
        let mut result = ChargeResult::default();
        if !cost.cluster.is_home() {
            cost.rule_costs
                .iter()
                .for_each(|it| result.has_grown |= self.ensure_state_in(&cost.cluster, &it.rule, now));
        }
        self.lower_to_inherited(cost, now);
        let mut checked = Vec::with_capacity(cost.rule_costs.len());
        let is_reserved =
            |rule_cost: &RuleCost| kind == ChargeKind::Reserved && rule_cost.rule.counts_effects();
        // A rule under Audit refuses nothing, so it is charged once the write's outcome is known, unless the write is
        // refused and never sent.
        let is_deferred = |rule_cost: &&RuleCost| is_reserved(rule_cost) && rule_cost.rule.audit;
        let rule_costs = cost.rule_costs.iter().filter(|it| !it.is_free());
        for rule_cost in
            rule_costs.clone().filter(|it| !is_deferred(it)).chain(rule_costs.filter(is_deferred))
        {
            if is_deferred(&rule_cost) && result.refusal().is_none() {
                break;
            }
            // The policy may have changed since the request was priced; the rule as it now reads decides.
            let id = self.id_in(&cost.cluster, &rule_cost.rule);
            let Some(state) = self.rule_states.get_mut(&id) else { continue };
            let Some(rule) = state.active_rule().cloned() else { continue };
            let mut changed = Vec::new();
            let tokens = state.check(&rule, rule_cost, kind == ChargeKind::Late, now, &mut changed).map_err(
                |refusal| {
                    state.refused += 1;
                    result.refusals.push(refusal);
                },
            );
            checked.push((id, rule_cost, tokens.ok(), changed));
        }
        if cost.is_incomplete && result.refusal().is_none() {
            let enforced = cost.rule_costs.iter().find(|it| !it.rule.audit);
            result
                .refusals
                .extend(enforced.map(|it| RuleRefusal::uncounted(&it.rule, "the rule changed meanwhile")));
        }
        let passes = result.refusal().is_none();
        for (id, rule_cost, tokens, mut changed) in checked {
            let Some(state) = self.rule_states.get_mut(&id) else { continue };
            if let Some(tokens) = tokens.filter(|_| passes) {
                state.pay(
                    rule_cost,
                    tokens,
                    is_reserved(rule_cost).then_some(cost.reservation_id),
                    now,
                    &mut changed,
                );
            }
            result.records.extend(changed.into_iter().map(|index| state.record(id, index)));
        }
        if passes {
            self.note_spending(cost, now);
        }
        result
    }

    /// Whether an open breaker would refuse `cost` however large it is, so that there is no need to count objects.
    pub fn is_blocked(&self, cost: &TokenCost, now: EpochTime) -> bool {
        let rule_states = cost
            .rule_costs
            .iter()
            .filter_map(|it| self.rule_states.get(&self.id_in(&cost.cluster, &it.rule)));
        rule_states.filter_map(|state| Some((state.active_rule()?, state.breaker))).any(
            |(rule, mut breaker)| {
                breaker.advance(rule, now);
                !rule.audit && breaker.is_open(rule)
            },
        )
    }

    /// Whether a rule that counts requests would refuse `cost`, so that the apiserver need not be asked about it.
    pub fn is_throttled(&self, cost: &TokenCost, now: EpochTime) -> bool {
        let rule_costs = cost.rule_costs.iter().filter(|it| !it.rule.audit && !it.rule.counts_effects());
        rule_costs.filter(|it| it.tokens > 0).any(|rule_cost| {
            let state = self.rule_states.get(&self.id_in(&cost.cluster, &rule_cost.rule));
            let Some((state, rule)) = state.and_then(|it| Some((it, it.active_rule()?))) else {
                return false;
            };
            let (mut breaker, tokens) =
                (state.breaker, rule_cost.tokens.saturating_sub(state.backlog.left(now)));
            breaker.check(rule, tokens, now).is_err()
        })
    }
}

//! Reserves a write's tokens while it is in flight, and then refunds those for what did not happen.
//!
//! Reserved tokens are already out of their bucket and in the state file, so a crash leaves them spent.

use ctrlmesh_wire::request::is_conclusive_status;

use super::breaker_states::BreakerStates;
use super::charge::{ChargeKind, ChargeResult};
use super::rule_state::{BreakerIndex, TokenAvailability};
use crate::breaker::cost::{RuleCost, TokenCost, UNKNOWN_UID, UidDigest};
use crate::breaker::time::EpochTime;
use crate::refusal::Refusal;

/// What the agent has already tried, to keep a write from being refused for lack of tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReserveAttempt {
    /// Whether a dry run of the write has succeeded, or none can be made.
    pub is_confirmed: bool,
    /// Whether the write has waited long enough for other writes to be answered.
    pub has_waited: bool,
}

/// What the agent must do next with a write for which it has tried to reserve tokens.
#[derive(Debug)]
pub enum ReserveStep {
    /// The tokens are reserved, or the write is refused. If they are reserved, send the write and then call
    /// [`BreakerStates::finish_write`].
    Decided(ChargeResult),
    /// Writes in flight have reserved the missing tokens, and may be refunded. Wait for one to finish, and try again.
    Wait,
    /// The breaker would refuse the write. Send a dry run and then try again, because a write that would fail anyway
    /// must get the apiserver's answer, and open no breaker.
    Confirm,
}

/// Whether a write changed anything, which decides how much is refunded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    /// The write certainly changed nothing, so all its reserved tokens are refunded.
    Rejected,
    /// The write may have been applied, so nothing is refunded.
    InDoubt,
    /// The write was applied, and is charged for what it did.
    Applied {
        /// Whether the answer was 201.
        is_created: bool,
        /// The UID in the answer.
        uid: Option<UidDigest>,
    },
}

impl WriteOutcome {
    /// The outcome of a write that was answered with the status `code`.
    pub fn of_status(code: u16, uid: Option<UidDigest>) -> Self {
        match code {
            _ if !is_conclusive_status(code) => Self::InDoubt,
            400.. => Self::Rejected,
            _ => Self::Applied { is_created: code == 201, uid },
        }
    }

    /// The outcome of a write that ended in `refusal`.
    pub fn of_refusal(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::Interrupted(_) | Refusal::Unfilterable(_) => Self::InDoubt,
            Refusal::Relayed { code, .. } if !is_conclusive_status(*code) => Self::InDoubt,
            _ => Self::Rejected,
        }
    }
}

/// The result of correcting a write's charge once its outcome is known.
#[derive(Debug, Default)]
pub struct FinalCharge {
    /// The records to save, and the rules that would have refused the write had they known what it did.
    pub verdict: ChargeResult,
    /// How many objects the write removed, if that is being counted for a rollout.
    pub removed: u32,
}

impl BreakerStates {
    /// Reserves the tokens for a write, or says what the agent must do before it asks again.
    pub fn reserve(&mut self, cost: &mut TokenCost, attempt: ReserveAttempt, now: EpochTime) -> ReserveStep {
        for rule_cost in cost.rule_costs.iter_mut().filter(|it| it.rule.counts_effects()) {
            // Another write may have paid for the same objects since they were counted.
            let paid = rule_cost.uids.extract_if(.., |uid| self.history.is_charged(*uid, now)).count();
            rule_cost.tokens = rule_cost.tokens.saturating_sub(paid as u32);
        }
        self.lower_to_inherited(cost, now);
        let to_reserve =
            cost.rule_costs.iter().filter(|it| it.rule.counts_effects() && !it.rule.audit && it.tokens > 0);
        let affordabilities =
            to_reserve.map(|it| match self.rule_states.get(&self.id_in(&cost.cluster, &it.rule)) {
                Some(state) => state.affordability(it.tokens, now),
                None if it.tokens > it.rule.rate.burst => TokenAvailability::WouldOpen,
                None => TokenAvailability::Payable,
            });
        match affordabilities.max() {
            Some(TokenAvailability::Open) if cost.is_absent && !attempt.is_confirmed => ReserveStep::Confirm,
            Some(TokenAvailability::WouldOpen) if !attempt.is_confirmed => ReserveStep::Confirm,
            Some(TokenAvailability::Busy) if !attempt.has_waited => ReserveStep::Wait,
            _ => {
                self.last_reservation_id += 1;
                cost.reservation_id = self.last_reservation_id;
                ReserveStep::Decided(self.pay(cost, ChargeKind::Reserved, now))
            }
        }
    }

    /// Finishes a write that [`Self::reserve`] let pass: refunds what it did not do, charges what it did beyond its
    /// reservation, and updates the history.
    pub fn finish_write(&mut self, cost: &TokenCost, outcome: WriteOutcome, now: EpochTime) -> FinalCharge {
        let (mut final_charge, mut late) = (FinalCharge::default(), Vec::new());
        let (is_created, uid) = match outcome {
            WriteOutcome::Applied { is_created, uid } => (is_created, uid),
            _ => (false, None),
        };
        // The delete removed another object than the one that was looked up under its name.
        let other = uid.filter(|uid| cost.target.is_some_and(|target| target != *uid));
        for rule_cost in cost.rule_costs.iter().filter(|it| it.rule.counts_effects()) {
            let is_refunded = |uid: &&UidDigest| {
                self.history.is_charged(**uid, now)
                    || rule_cost.rule.is_own_delete_free(self.history.age(**uid, now))
                    || (other.is_some() && cost.target == Some(**uid))
            };
            let due = match outcome {
                WriteOutcome::Rejected => 0,
                WriteOutcome::InDoubt => rule_cost.tokens,
                WriteOutcome::Applied { .. } if rule_cost.is_for_creation && !is_created => 0,
                WriteOutcome::Applied { .. } => {
                    rule_cost.tokens.saturating_sub(rule_cost.uids.iter().filter(is_refunded).count() as u32)
                }
            };
            let id = self.id_in(&cost.cluster, &rule_cost.rule);
            if rule_cost.rule.audit {
                let uncounted = rule_cost.uncounted.clone().filter(|_| outcome != WriteOutcome::Rejected);
                late.push(RuleCost { tokens: due, uncounted, ..RuleCost::new(&rule_cost.rule) });
            } else if let Some(state) = self.rule_states.get_mut(&id)
                && state.release(cost.reservation_id, rule_cost.tokens - due, now)
            {
                final_charge.verdict.records.push(state.record(id, BreakerIndex::Rule));
            }
        }
        if let Some(other) = other.filter(|uid| !self.history.is_charged(*uid, now)) {
            let age = self.history.age(other, now);
            let rules = cost.target_rules.iter().filter(|rule| !rule.is_own_delete_free(age));
            late.extend(rules.map(|rule| RuleCost { tokens: 1, ..RuleCost::new(rule) }));
        }
        late.extend(cost.if_created.iter().filter(|_| is_created).cloned());
        for rule_cost in late {
            if rule_cost.rule.is_removal_counter() {
                final_charge.removed = final_charge.removed.saturating_add(rule_cost.tokens);
                continue;
            }
            let one = TokenCost {
                rule_costs: vec![rule_cost],
                cluster: cost.cluster.clone(),
                ..TokenCost::default()
            };
            final_charge.verdict.merge(self.pay(&one, ChargeKind::Late, now));
        }
        if matches!(outcome, WriteOutcome::Applied { .. }) && !cost.is_dry_run {
            self.remember(cost, uid.filter(|_| is_created), other, now);
        } else if outcome == WriteOutcome::InDoubt && !cost.is_dry_run {
            // An object can go only once, so a retry need not pay for it again.
            let charged = cost.rule_costs.iter().flat_map(|it| &it.uids).filter(|uid| **uid != UNKNOWN_UID);
            charged.for_each(|uid| self.history.note_in_doubt(*uid, now));
        }
        final_charge
    }

    fn remember(
        &mut self,
        cost: &TokenCost,
        created: Option<UidDigest>,
        other: Option<UidDigest>,
        now: EpochTime,
    ) {
        if let Some(uid) = created.filter(|_| cost.remembers_creation) {
            self.history.note_created(uid, now);
        }
        let counted = cost.rule_costs.iter().flat_map(|it| &it.uids).copied();
        let removed =
            counted.filter(|uid| *uid != UNKNOWN_UID && (other.is_none() || cost.target != Some(*uid)));
        removed
            .chain(other)
            .chain(cost.workloads.iter().copied())
            .for_each(|uid| self.history.note_paid(uid, now));
        cost.prepaid.iter().for_each(|prepaid| self.history.note_prepaid(prepaid.clone(), now));
    }
}

//! The state of every rule of one pod: what is charged, and what an edit of the policy keeps.

use std::collections::BTreeMap;
use std::time::Duration;

use super::account::Account;
use super::breaker::Breaker;
use super::store::Record;
use super::{Bill, Guards, Time, Trip};
use crate::resource::TriggerPolicy;

/// How long the state of a rule outlasts the rule. Saving a file in place, or `kubectl replace --force`,
/// takes a rule away for a moment, and that must not close its breaker.
const GRACE: Duration = Duration::from_secs(60);

/// Bucket levels and breaker states.
#[derive(Debug, Default)]
pub struct Ledger {
    pub(super) accounts: BTreeMap<u64, Account>,
    /// The stored state was unreadable, and no policy has been adopted since.
    lost: bool,
}

/// What came of a [`Bill`].
#[derive(Debug, Default)]
pub struct Verdict {
    /// The rules that refuse the request, or under Audit would.
    pub trips: Vec<Trip>,
    /// What to write to the state file before the request is forwarded.
    pub records: Vec<Record>,
}

impl Verdict {
    /// The refusal to answer with. Of several, it is the one that lasts longest.
    pub fn refusal(&self) -> Option<&Trip> {
        let enforced = self.trips.iter().filter(|trip| !trip.rule.audit);
        enforced.max_by_key(|trip| trip.wait.unwrap_or(Duration::MAX))
    }
}

impl Ledger {
    /// Stands in for stored state that cannot be read: the first policy's breakers start open.
    pub fn lost() -> Self {
        Self { lost: true, ..Self::default() }
    }

    /// Carries the state over to the rules of `guards`. The state file must be written whole afterwards.
    pub fn adopt(&mut self, guards: &Guards, now: Time) {
        let mut former = std::mem::take(&mut self.accounts);
        former.retain(|_, account| account.left.is_none_or(|left| now.saturating_sub(left) < GRACE));
        for rule in &guards.rules {
            let is_same = |it: &Account| it.left.is_none() || it.rule.as_ref().is_none_or(|old| old == rule);
            let account = match former.remove(&rule.id).filter(is_same) {
                Some(mut account) => {
                    account.follow(rule, now);
                    account
                }
                None if self.lost && !rule.audit => Account::open(rule, Breaker::lost(rule, now)),
                None => Account::open(rule, Breaker::new(rule.rate, now)),
            };
            self.accounts.insert(rule.id, account);
        }
        for (id, mut account) in former {
            account.left.get_or_insert(now);
            self.accounts.insert(id, account);
        }
        self.lost = false;
        self.assign_slots();
    }

    /// Pays `bill` if every enforced rule can, and else takes nothing from any.
    pub fn charge(&mut self, bill: &Bill, now: Time) -> Verdict {
        let mut verdict = Verdict::default();
        let mut checked = Vec::with_capacity(bill.lines.len());
        for line in &bill.lines {
            // The policy may have changed since the bill was made; the rule as it now reads decides.
            let Some(account) = self.accounts.get_mut(&line.rule.id) else { continue };
            let Some(rule) = account.in_force().cloned() else { continue };
            let mut changed = Vec::new();
            let cost = account.check(&rule, line, now, &mut changed).map_err(|trip| {
                account.refused += 1;
                verdict.trips.push(trip);
            });
            checked.push((line, cost.ok(), changed));
        }
        if bill.is_incomplete && verdict.refusal().is_none() {
            let enforced = bill.lines.iter().find(|line| !line.rule.audit);
            verdict
                .trips
                .extend(enforced.map(|line| Trip::uncounted(&line.rule, "the rule changed meanwhile")));
        }
        let passes = verdict.refusal().is_none();
        for (line, cost, mut changed) in checked {
            let Some(account) = self.accounts.get_mut(&line.rule.id) else { continue };
            if let Some(cost) = cost.filter(|_| passes) {
                account.pay(line, cost, &mut changed);
            }
            verdict.records.extend(changed.into_iter().map(|slot| account.record(line.rule.id, slot)));
        }
        verdict
    }

    /// Whether `bill` would be refused whatever it came to, so that there is no need to count objects.
    pub fn is_blocked(&self, bill: &Bill, now: Time) -> bool {
        let accounts = bill.lines.iter().filter_map(|line| self.accounts.get(&line.rule.id));
        accounts.filter_map(|account| Some((account.in_force()?, account.breaker))).any(
            |(rule, mut breaker)| {
                breaker.advance(rule, now);
                !rule.audit && (rule.trigger == TriggerPolicy::ForceOpened || breaker.open_since().is_some())
            },
        )
    }
}

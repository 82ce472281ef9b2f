//! The state of every rule of one pod: what is charged, and what an edit of the policy keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ctrlmesh_api::resource::TriggerPolicy;
use ctrlmesh_wire::cluster::MOST_CLUSTERS;

use super::account::Account;
use super::bill::Line;
use super::breaker::{Breaker, State};
use super::history::History;
use super::levels::Levels;
use super::store::Record;
use super::{Bill, Guards, Rule, Time, Trip};

/// How long the state of a rule outlasts the rule. Saving a file in place, or `kubectl replace --force`,
/// takes a rule away for a moment, and that must not close its breaker.
const GRACE: Duration = Duration::from_secs(60);

/// The cluster whose buckets stand for all that come after the first [`MOST_CLUSTERS`]. None can have this name.
const OTHERS: &str = "(others)";

/// Bucket levels and breaker states.
#[derive(Debug, Default)]
pub struct Ledger {
    pub(super) accounts: BTreeMap<u64, Account>,
    pub(super) levels: Levels,
    /// The other clusters that have accounts. A rule gets one for a cluster with its first request there.
    clusters: BTreeSet<String>,
    /// The stored state was unreadable, and no policy has been adopted since.
    lost: bool,
    /// The objects that are free to delete. It is stored apart from the rest.
    pub history: History,
    /// How many writes have been given a ticket for the tokens that they hold.
    pub(super) writes: u64,
}

/// When and how a bill is paid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Payment {
    /// Before the request is sent, for good.
    Final,
    /// Before a write is sent, until it is settled.
    Held,
    /// After a write that has done more than it was charged for, so that it can no longer wait.
    Late,
}

/// What came of a [`Bill`].
#[derive(Debug, Default)]
pub struct Verdict {
    /// The rules that refuse the request, or under Audit would.
    pub trips: Vec<Trip>,
    /// What to write to the state file before the request is forwarded.
    pub records: Vec<Record>,
    /// Whether the state file must be written whole instead, since it has new slots.
    pub has_grown: bool,
}

impl Verdict {
    pub(super) fn absorb(&mut self, other: Self) {
        self.trips.extend(other.trips);
        self.records.extend(other.records);
        self.has_grown |= other.has_grown;
    }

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
        self.clusters = former.values().map(|it| it.cluster.clone()).filter(|it| !it.is_empty()).collect();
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
            for id in self.clusters.iter().map(|cluster| rule.id_in(cluster)).filter(|id| *id != rule.id) {
                if let Some(mut account) = former.remove(&id).filter(is_same) {
                    account.follow(rule, now);
                    self.accounts.insert(id, account);
                }
            }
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
        self.pay(bill, Payment::Final, now)
    }

    pub(super) fn pay(&mut self, bill: &Bill, payment: Payment, now: Time) -> Verdict {
        let mut verdict = Verdict::default();
        if !bill.cluster.is_empty() {
            bill.lines
                .iter()
                .for_each(|line| verdict.has_grown |= self.open_in(&bill.cluster, &line.rule, now));
        }
        self.take_over(bill, now);
        let mut checked = Vec::with_capacity(bill.lines.len());
        let is_held = |line: &Line| payment == Payment::Held && line.rule.counts_effects();
        // An audit refuses nothing, so it can wait to see what a write does, unless the write is never sent.
        let is_deferred = |line: &&Line| is_held(line) && line.rule.audit;
        let lines = bill.lines.iter().filter(|line| !line.is_free());
        for line in lines.clone().filter(|it| !is_deferred(it)).chain(lines.filter(is_deferred)) {
            if is_deferred(&line) && verdict.refusal().is_none() {
                break;
            }
            // The policy may have changed since the bill was made; the rule as it now reads decides.
            let id = self.id_in(&bill.cluster, &line.rule);
            let Some(account) = self.accounts.get_mut(&id) else { continue };
            let Some(rule) = account.in_force().cloned() else { continue };
            let mut changed = Vec::new();
            let cost =
                account.check(&rule, line, payment == Payment::Late, now, &mut changed).map_err(|trip| {
                    account.refused += 1;
                    verdict.trips.push(trip);
                });
            checked.push((id, line, cost.ok(), changed));
        }
        if bill.is_incomplete && verdict.refusal().is_none() {
            let enforced = bill.lines.iter().find(|line| !line.rule.audit);
            verdict
                .trips
                .extend(enforced.map(|line| Trip::uncounted(&line.rule, "the rule changed meanwhile")));
        }
        let passes = verdict.refusal().is_none();
        for (id, line, cost, mut changed) in checked {
            let Some(account) = self.accounts.get_mut(&id) else { continue };
            if let Some(cost) = cost.filter(|_| passes) {
                account.pay(line, cost, is_held(line).then_some(bill.ticket), now, &mut changed);
            }
            verdict.records.extend(changed.into_iter().map(|slot| account.record(id, slot)));
        }
        if passes {
            self.note_spending(bill, now);
        }
        verdict
    }

    /// Whether `bill` would be refused whatever it came to, so that there is no need to count objects.
    pub fn is_blocked(&self, bill: &Bill, now: Time) -> bool {
        let accounts =
            bill.lines.iter().filter_map(|line| self.accounts.get(&self.id_in(&bill.cluster, &line.rule)));
        accounts.filter_map(|account| Some((account.in_force()?, account.breaker))).any(
            |(rule, mut breaker)| {
                breaker.advance(rule, now);
                !rule.audit && (rule.trigger == TriggerPolicy::ForceOpened || breaker.open_since().is_some())
            },
        )
    }

    /// Whether a rule that counts requests would refuse `bill`, so that the apiserver need not be asked about it.
    pub fn is_throttled(&self, bill: &Bill, now: Time) -> bool {
        let lines = bill.lines.iter().filter(|line| !line.rule.audit && !line.rule.counts_effects());
        lines.filter(|line| line.tokens > 0).any(|line| {
            let account = self.accounts.get(&self.id_in(&bill.cluster, &line.rule));
            let Some((account, rule)) = account.and_then(|it| Some((it, it.in_force()?))) else {
                return false;
            };
            let (mut breaker, cost) =
                (account.breaker, line.tokens.saturating_sub(account.backlog.left(now)));
            breaker.check(rule, cost, now).is_err()
        })
    }

    /// Gives `rule` an account for `cluster`, and says whether it lacked one.
    pub(super) fn open_in(&mut self, cluster: &str, rule: &Rule, now: Time) -> bool {
        let Some(home) = self.accounts.get(&rule.id) else { return false };
        let Some(rule) = home.in_force().map(Arc::clone) else { return false };
        let (cluster, id) = (self.counted_as(cluster).to_owned(), self.id_in(cluster, &rule));
        if self.accounts.get(&id).is_some_and(|account| account.in_force().is_some()) {
            return false;
        }
        // A damaged file has lost this cluster's state too.
        let is_lost = matches!(home.breaker.state, State::Lost { .. });
        let breaker = if is_lost { home.breaker } else { Breaker::new(rule.rate, now) };
        self.accounts.insert(
            id,
            Account { cluster: cluster.clone(), terms: home.terms, ..Account::open(&rule, breaker) },
        );
        self.clusters.insert(cluster);
        self.assign_slots();
        true
    }

    pub(super) fn id_in(&self, cluster: &str, rule: &Rule) -> u64 {
        self.accounts
            .get(&rule.id)
            .filter(|_| !cluster.is_empty())
            .and_then(Account::in_force)
            .map_or(rule.id, |rule| rule.id_in(self.counted_as(cluster)))
    }

    fn counted_as<'a>(&self, cluster: &'a str) -> &'a str {
        if self.clusters.len() < MOST_CLUSTERS || self.clusters.contains(cluster) { cluster } else { OTHERS }
    }
}

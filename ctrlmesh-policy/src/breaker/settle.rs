//! Holds a write's tokens while it is in flight, and gives back those for what did not happen.
//!
//! Held tokens are already out of their bucket and in the state file, so a crash leaves them spent.

use ctrlmesh_wire::request::is_verdict;

use super::account::{Outlook, Slot};
use super::bill::{Bill, Line, UNKNOWN_UID};
use super::ledger::Payment;
use super::stored::Uid;
use super::{Ledger, Time, Verdict};
use crate::refusal::Refusal;

/// What the agent has done so far to keep a write from being refused.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attempt {
    /// A dry run of it has succeeded, or none can be made.
    pub is_confirmed: bool,
    /// It has waited long enough for other writes to be answered.
    pub has_waited: bool,
}

/// What to do next with a write.
#[derive(Debug)]
pub enum Step {
    /// It is paid for or refused. If it is paid for, follow with [`Ledger::settle`].
    Decided(Verdict),
    /// Wait for a write in flight, which holds tokens that may come back.
    Wait,
    /// Ask the apiserver by a dry run. A write that would fail must get that answer, and open nothing.
    Confirm,
}

/// What became of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It certainly changed nothing.
    Rejected,
    /// It may have been applied.
    InDoubt,
    /// It was applied.
    Applied {
        /// Whether the answer was 201.
        is_created: bool,
        /// The UID in the answer.
        uid: Option<Uid>,
    },
}

impl Fate {
    /// The fate of a write that was answered with the status `code`.
    pub fn of_status(code: u16, uid: Option<Uid>) -> Self {
        match code {
            _ if !is_verdict(code) => Self::InDoubt,
            400.. => Self::Rejected,
            _ => Self::Applied { is_created: code == 201, uid },
        }
    }

    /// The fate of a write that ended in `refusal`.
    pub fn of_refusal(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::Interrupted(_) | Refusal::Unfilterable(_) => Self::InDoubt,
            Refusal::Relayed { code, .. } if !is_verdict(*code) => Self::InDoubt,
            _ => Self::Rejected,
        }
    }
}

/// What came of settling a write.
#[derive(Debug, Default)]
pub struct Settlement {
    /// The records to write, and the rules that would have refused it had they known what it did.
    pub verdict: Verdict,
    /// How many objects it removed, if that is being counted for a rollout.
    pub removed: u32,
}

impl Ledger {
    /// Takes the tokens for a write, unless there is something to do first.
    pub fn reserve(&mut self, bill: &mut Bill, attempt: Attempt, now: Time) -> Step {
        for line in bill.lines.iter_mut().filter(|line| line.rule.counts_effects()) {
            // Another write may have paid for the same objects since they were counted.
            let paid = line.uids.extract_if(.., |uid| self.history.is_charged(*uid, now)).count();
            line.tokens = line.tokens.saturating_sub(paid as u32);
        }
        self.take_over(bill, now);
        let held = bill.lines.iter().filter(|it| it.rule.counts_effects() && !it.rule.audit && it.tokens > 0);
        let outlooks = held.map(|line| match self.accounts.get(&self.id_in(&bill.cluster, &line.rule)) {
            Some(account) => account.outlook(line.tokens, now),
            None if line.tokens > line.rule.rate.burst => Outlook::WouldOpen,
            None => Outlook::Payable,
        });
        match outlooks.max() {
            Some(Outlook::Open) if bill.is_absent && !attempt.is_confirmed => Step::Confirm,
            Some(Outlook::WouldOpen) if !attempt.is_confirmed => Step::Confirm,
            Some(Outlook::Busy) if !attempt.has_waited => Step::Wait,
            _ => {
                self.writes += 1;
                bill.ticket = self.writes;
                Step::Decided(self.pay(bill, Payment::Held, now))
            }
        }
    }

    /// Ends a write that [`Self::reserve`] let pass.
    pub fn settle(&mut self, bill: &Bill, fate: Fate, now: Time) -> Settlement {
        let (mut settlement, mut late) = (Settlement::default(), Vec::new());
        let (is_created, uid) = match fate {
            Fate::Applied { is_created, uid } => (is_created, uid),
            _ => (false, None),
        };
        // The delete removed another object than the one that was looked up under its name.
        let other = uid.filter(|uid| bill.target.is_some_and(|target| target != *uid));
        for line in bill.lines.iter().filter(|line| line.rule.counts_effects()) {
            let is_void = |uid: &&Uid| {
                self.history.is_charged(**uid, now)
                    || line.rule.spares_own(self.history.age(**uid, now))
                    || (other.is_some() && bill.target == Some(**uid))
            };
            let due = match fate {
                Fate::Rejected => 0,
                Fate::InDoubt => line.tokens,
                Fate::Applied { .. } if line.is_for_creation && !is_created => 0,
                Fate::Applied { .. } => {
                    line.tokens.saturating_sub(line.uids.iter().filter(is_void).count() as u32)
                }
            };
            let id = self.id_in(&bill.cluster, &line.rule);
            if line.rule.audit {
                let uncounted = line.uncounted.clone().filter(|_| fate != Fate::Rejected);
                late.push(Line { tokens: due, uncounted, ..Line::new(&line.rule) });
            } else if let Some(account) = self.accounts.get_mut(&id)
                && account.release(bill.ticket, line.tokens - due, now)
            {
                settlement.verdict.records.push(account.record(id, Slot::Rule));
            }
        }
        if let Some(other) = other.filter(|uid| !self.history.is_charged(*uid, now)) {
            let age = self.history.age(other, now);
            let rules = bill.target_rules.iter().filter(|rule| !rule.spares_own(age));
            late.extend(rules.map(|rule| Line { tokens: 1, ..Line::new(rule) }));
        }
        late.extend(bill.if_created.iter().filter(|_| is_created).cloned());
        for line in late {
            if line.rule.is_meter() {
                settlement.removed = settlement.removed.saturating_add(line.tokens);
                continue;
            }
            let one = Bill { lines: vec![line], cluster: bill.cluster.clone(), ..Bill::default() };
            settlement.verdict.absorb(self.pay(&one, Payment::Late, now));
        }
        if matches!(fate, Fate::Applied { .. }) && !bill.is_dry_run {
            self.remember(bill, uid.filter(|_| is_created), other, now);
        } else if fate == Fate::InDoubt && !bill.is_dry_run {
            // An object can go only once, so a retry need not pay for it again.
            let charged = bill.lines.iter().flat_map(|line| &line.uids).filter(|uid| **uid != UNKNOWN_UID);
            charged.for_each(|uid| self.history.note_in_doubt(*uid, now));
        }
        settlement
    }

    fn remember(&mut self, bill: &Bill, created: Option<Uid>, other: Option<Uid>, now: Time) {
        if let Some(uid) = created.filter(|_| bill.remembers_creation) {
            self.history.note_created(uid, now);
        }
        let counted = bill.lines.iter().flat_map(|line| &line.uids).copied();
        let removed =
            counted.filter(|uid| *uid != UNKNOWN_UID && (other.is_none() || bill.target != Some(*uid)));
        removed
            .chain(other)
            .chain(bill.workloads.iter().copied())
            .for_each(|uid| self.history.note_paid(uid, now));
        bill.prepaid.iter().for_each(|prepaid| self.history.note_prepaid(prepaid.clone(), now));
    }
}

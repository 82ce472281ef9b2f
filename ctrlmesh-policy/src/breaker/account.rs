//! The state of one rule.

use std::sync::Arc;
use std::time::Duration;

use super::backlog::Backlog;
use super::bill::Line;
use super::breaker::{Breaker, Denial};
use super::bucket::Rate;
use super::objects::Table;
use super::{Cause, Rule, Time, Trip};

/// What the stored state of a rule was built up under. Comparing it tells how the rule was edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Terms {
    pub rate: Rate,
    pub audit: bool,
    /// A digest of the last value that the reset annotation had.
    pub reset: Option<u64>,
}

/// One of an account's breakers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Slot {
    Object(usize),
    Rule,
}

/// Whether a `Normal` rule could pay for a write, from the best case to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outlook {
    Payable,
    /// Only if writes in flight are rejected.
    Busy,
    WouldOpen,
    Open,
}

/// The tokens that one write in flight has taken.
#[derive(Clone, Copy, Debug)]
struct Hold {
    ticket: u64,
    from_bucket: u32,
    from_backlog: u32,
}

/// Those of all writes in flight.
#[derive(Debug, Default)]
pub(super) struct Holds(Vec<Hold>);

#[derive(Debug)]
pub(super) struct Account {
    /// `None` between reading the state file and the first policy that has the rule.
    pub rule: Option<Arc<Rule>>,
    /// When the rule left the policy.
    pub left: Option<Time>,
    /// The cluster that it is for; empty for the pod's own.
    pub cluster: String,
    pub terms: Terms,
    /// Under `perObject`, this is the breaker of the objects that find no room in the table.
    pub breaker: Breaker,
    pub objects: Option<Table>,
    pub backlog: Backlog,
    pub holds: Holds,
    /// Where its slots start in the state file.
    pub first_slot: usize,
    pub allowed: u64,
    pub refused: u64,
}

impl Account {
    pub fn new(terms: Terms, breaker: Breaker, objects: Option<Table>) -> Self {
        Self {
            rule: None,
            left: None,
            cluster: String::new(),
            terms,
            breaker,
            objects,
            backlog: Backlog::default(),
            holds: Holds::default(),
            first_slot: 0,
            allowed: 0,
            refused: 0,
        }
    }

    pub fn open(rule: &Arc<Rule>, breaker: Breaker) -> Self {
        let terms = Terms { rate: rule.rate, audit: rule.audit, reset: rule.reset };
        Self {
            rule: Some(Arc::clone(rule)),
            ..Self::new(terms, breaker, rule.per_object.then(Table::default))
        }
    }

    /// Carries the state over to `rule` as it now reads.
    pub fn follow(&mut self, rule: &Arc<Rule>, now: Time) {
        let old = self.terms;
        let was_reset = rule.reset.is_some() && rule.reset != old.reset;
        // What a trial would have refused must not become a real refusal the moment that the trial ends.
        if was_reset || (old.audit && !rule.audit) {
            (self.breaker, self.objects) = (Breaker::new(rule.rate, now), None);
            self.holds = Holds::default();
            self.backlog = Backlog::new(if was_reset { rule.backlog } else { 0 }, now);
        } else {
            let objects = self.objects.iter_mut().flat_map(Table::entries_mut).map(|it| &mut it.breaker);
            for breaker in objects.chain([&mut self.breaker]) {
                // A window that has ended must not be reopened by a longer one.
                self.rule.iter().for_each(|old| breaker.advance(old, now));
                breaker.adapt(old.rate, rule, now);
            }
        }
        self.objects = rule.per_object.then(|| self.objects.take().unwrap_or_default());
        self.terms = Terms { rate: rule.rate, audit: rule.audit, reset: rule.reset.or(old.reset) };
        (self.rule, self.left) = (Some(Arc::clone(rule)), None);
    }

    /// The rule, while it is in force.
    pub fn in_force(&self) -> Option<&Arc<Rule>> {
        self.rule.as_ref().filter(|_| self.left.is_none())
    }

    /// Whether `cost` tokens could be taken now. Changes nothing.
    pub fn outlook(&self, cost: u32, now: Time) -> Outlook {
        let Some(rule) = self.in_force().filter(|rule| rule.counts_effects()) else {
            return Outlook::Payable;
        };
        let mut breaker = self.breaker;
        breaker.advance(rule, now);
        let (tokens, backlog) = (breaker.bucket.tokens(rule.rate), self.backlog.left(now));
        let held = |part: fn(&Hold) -> u32| self.holds.0.iter().map(part).fold(0, u32::saturating_add);
        let at_best = (tokens.saturating_add(held(|it| it.from_bucket)).min(rule.rate.burst))
            .saturating_add(backlog.saturating_add(held(|it| it.from_backlog)));
        match breaker.open_since() {
            Some(_) => Outlook::Open,
            None if cost <= tokens.saturating_add(backlog) => Outlook::Payable,
            None if cost <= at_best => Outlook::Busy,
            None => Outlook::WouldOpen,
        }
    }

    /// Says what `line` would take from the rule's own bucket, or why it cannot be paid. Takes nothing.
    pub fn check(
        &mut self,
        rule: &Arc<Rule>,
        line: &Line,
        is_late: bool,
        now: Time,
        changed: &mut Vec<Slot>,
    ) -> Result<u32, Trip> {
        let cluster = &self.cluster;
        let trip = |Denial { cause, wait }, object: Option<String>| {
            let detail = object.or_else(|| (!cluster.is_empty()).then(|| format!("cluster {cluster}")));
            Trip { rule: Arc::clone(rule), cause, detail, wait }
        };
        self.breaker.check(rule, 0, now).map_err(|denial| trip(denial, None))?;
        if let Some(why) = &line.uncounted {
            return Err(Trip::uncounted(rule, why));
        }
        let mut cost = line.tokens;
        for object in &line.objects {
            let Some((slot, entry)) = self.objects.as_mut().and_then(|it| it.track(object, rule, now)) else {
                cost = cost.saturating_add(1);
                continue;
            };
            entry.count_request(now);
            if let Err(denial) = entry.breaker.check(rule, 1, now) {
                entry.refused += 1;
                changed.extend(denial.opened().then_some(Slot::Object(slot)));
                return Err(trip(denial, Some(object.label.clone())));
            }
        }
        if !is_late && self.outlook(cost, now) == Outlook::Busy {
            return Err(trip(Denial { cause: Cause::Busy, wait: Some(Duration::from_secs(1)) }, None));
        }
        let backlog = self.backlog.left(now);
        self.breaker.check(rule, cost.saturating_sub(backlog), now).map(|()| cost).map_err(|mut denial| {
            if let Cause::Short { cost, tokens } | Cause::Opened { cost, tokens } = &mut denial.cause {
                (*cost, *tokens) = (cost.saturating_add(backlog), tokens.saturating_add(backlog));
            }
            changed.extend(denial.opened().then_some(Slot::Rule));
            trip(denial, None)
        })
    }

    /// Takes what [`Self::check`] found to be due. With a `ticket`, [`Self::release`] can give it back.
    pub fn pay(&mut self, line: &Line, cost: u32, ticket: Option<u64>, now: Time, changed: &mut Vec<Slot>) {
        let rate = self.terms.rate;
        if cost > 0 && rate != Rate::NONE {
            let from_backlog = cost.min(self.backlog.left(now));
            let from_bucket = cost - from_backlog;
            self.backlog.tokens -= from_backlog;
            self.breaker.bucket.take(rate, from_bucket);
            self.holds.0.extend(ticket.map(|ticket| Hold { ticket, from_bucket, from_backlog }));
            changed.push(Slot::Rule);
        }
        for object in &line.objects {
            if let Some((slot, entry)) = self.objects.as_mut().and_then(|it| it.find(object)) {
                entry.breaker.bucket.take(rate, 1);
                changed.push(Slot::Object(slot));
            }
        }
        self.allowed += 1;
    }

    /// Ends the hold of `ticket`, and gives `refund` of its tokens back. A reset meanwhile has ended it already.
    /// Returns whether the level may have changed.
    pub fn release(&mut self, ticket: u64, refund: u32, now: Time) -> bool {
        let Some(at) = self.holds.0.iter().position(|hold| hold.ticket == ticket) else { return false };
        let (hold, rate) = (self.holds.0.swap_remove(at), self.terms.rate);
        let to_bucket = refund.min(hold.from_bucket);
        self.breaker.bucket.refill(rate, now);
        self.breaker.bucket.give_back(rate, to_bucket);
        self.backlog.tokens = self.backlog.tokens.saturating_add((refund - to_bucket).min(hold.from_backlog));
        refund > 0
    }
}

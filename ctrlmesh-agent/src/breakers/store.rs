//! Charges and refunds a pod's buckets, and has each change in the state directory before the request goes on.

use std::sync::Arc;

use ctrlmesh_api::resource::CircuitBreaker;
use ctrlmesh_policy::breaker::{
    BreakerRules, BreakerStates, ChargeResult, EpochTime, ObjectHistory, ReserveAttempt, ReserveStep,
    RuleRefusalCause, RuleReport, TokenCost, WriteOutcome,
};
use ctrlmesh_policy::refusal::Refusal;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::clock::Clock;
use super::file::StateFile;
use super::history_file::HistoryFile;
use super::lease_sync::LeaseSync;
use super::log::{LoggedRequest, RefusalLog};
use super::workload_locks::WorkloadLocks;
use crate::state::StateDir;

/// A pod's token buckets and breakers.
pub struct BreakerStore {
    /// One lock covers the state and its files, so that records land in the order of their charges.
    inner: Mutex<BreakerStoreState>,
    /// Notified whenever a write has been answered and its tokens settled.
    settled: Notify,
    pub(super) lease_sync: LeaseSync,
    pub workload_locks: WorkloadLocks,
}

/// The result of an attempt to take a write's tokens.
pub enum TokenReservation {
    /// The tokens have been taken.
    Paid,
    /// Writes in flight may give tokens back, so try again when one is settled.
    Wait,
    /// The write would open a breaker, so a dry run must first show that it would succeed.
    Confirm,
}

pub(super) struct BreakerStoreState {
    pub(super) tracker: BreakerStates,
    pub(super) clock: Clock,
    file: StateFile,
    history_entries: HistoryFile,
    log: RefusalLog,
    opened: Arc<Notify>,
    is_retired: bool,
}

impl BreakerStore {
    /// Reads the state that the last agent stored. Writes nothing until there is a policy.
    /// `opened` is told whenever a breaker opens.
    pub fn open(state: StateDir, opened: Arc<Notify>) -> Self {
        let (history_entries, history) = HistoryFile::open(state.clone());
        let (file, mut tracker, boot) = StateFile::open(state);
        tracker.history = history;
        let inner = Mutex::new(BreakerStoreState {
            tracker,
            clock: Clock::resume(boot),
            file,
            history_entries,
            log: RefusalLog::default(),
            opened,
            is_retired: false,
        });
        Self {
            inner,
            lease_sync: LeaseSync::default(),
            settled: Notify::new(),
            workload_locks: WorkloadLocks::default(),
        }
    }

    /// Carries the state over to a new policy. No request may be decided by `breaker_rules` before this.
    /// What the status of `resources` says is open for `shard` opens here too.
    pub fn adopt(&self, breaker_rules: &BreakerRules, resources: &[CircuitBreaker], shard: Option<&str>) {
        let BreakerStoreState { tracker, clock, file, log, .. } = &mut *self.lock();
        tracker.apply_rules(breaker_rules, clock.now());
        tracker.open_shared(resources, shard, clock.now());
        file.save(tracker, clock.boot());
        *log = RefusalLog::default();
    }

    /// Charges nothing from now on, so that another agent can have the file.
    pub fn retire(&self) {
        self.lock().is_retired = true;
    }

    /// Each rule as it is now, with at most `hottest` objects.
    pub fn snapshot(&self, hottest: usize) -> Vec<ctrlmesh_policy::breaker::RuleSnapshot> {
        let inner = self.lock();
        inner.tracker.snapshot(inner.clock.now(), hottest)
    }

    /// Pays for `request`. Once this has returned, a restart will find the tokens spent.
    pub fn charge(&self, cost: &TokenCost, request: &dyn LoggedRequest) -> Result<(), Refusal> {
        let mut inner = self.lock();
        let now = inner.clock.now();
        inner.charge(cost, request, now)
    }

    /// Refuses `request` if a breaker is open, and takes nothing otherwise.
    pub fn check_open(&self, cost: &TokenCost, request: &dyn LoggedRequest) -> Result<(), Refusal> {
        let mut inner = self.lock();
        let now = inner.clock.now();
        if inner.tracker.is_blocked(cost, now) { inner.charge(cost, request, now) } else { Ok(()) }
    }

    /// Refuses `request` if a rule that counts requests is at its limit, and takes nothing otherwise.
    pub fn check_throttled(&self, cost: &TokenCost, request: &dyn LoggedRequest) -> Result<(), Refusal> {
        let mut inner = self.lock();
        let now = inner.clock.now();
        if inner.tracker.is_throttled(cost, now) {
            inner.charge(&cost.unrefundable_part(), request, now)
        } else {
            Ok(())
        }
    }

    /// Tries to pay for the write `request`. Once it is paid, a restart will find the tokens spent, and
    /// [`Self::settle`] must follow.
    pub fn reserve(
        &self,
        cost: &mut TokenCost,
        attempt: ReserveAttempt,
        request: &dyn LoggedRequest,
    ) -> Result<TokenReservation, Refusal> {
        let mut inner = self.lock();
        let now = inner.clock.now();
        if inner.is_retired {
            return inner.charge(cost, request, now).map(|()| TokenReservation::Paid);
        }
        let verdict = match inner.tracker.reserve(cost, attempt, now) {
            ReserveStep::Decided(verdict) => verdict,
            ReserveStep::Wait => return Ok(TokenReservation::Wait),
            ReserveStep::Confirm => return Ok(TokenReservation::Confirm),
        };
        let paid = inner.conclude(&verdict, cost, request, now);
        if paid.is_err() && verdict.refusal().is_none() {
            // The charge could not be recorded, so the write is not sent.
            inner.tracker.finish_write(cost, WriteOutcome::Rejected, now);
        }
        paid.map(|()| TokenReservation::Paid)
    }

    /// Gives back the tokens for what a write did not do. Returns how many objects it removed, if that is counted.
    pub fn settle(&self, cost: &TokenCost, write_outcome: WriteOutcome, request: &dyn LoggedRequest) -> u32 {
        let mut inner = self.lock();
        let now = inner.clock.now();
        let settlement = inner.tracker.finish_write(cost, write_outcome, now);
        if !inner.is_retired {
            inner.record(&settlement.verdict, request, now);
        }
        inner.save_history();
        self.settled.notify_waiters();
        settlement.removed
    }

    /// Completes when the next write is settled, even if that is before it is first polled.
    pub fn settled(&self) -> Notified<'_> {
        self.settled.notified()
    }

    /// Reads or changes what the operator has created and paid for, given the time.
    pub fn history<T>(&self, act: impl FnOnce(&mut ObjectHistory, EpochTime) -> T) -> T {
        let inner = &mut *self.lock();
        let result = act(&mut inner.tracker.history, inner.clock.now());
        inner.save_history();
        result
    }

    /// The state of each rule of `resources`.
    pub fn states(&self, resources: &[CircuitBreaker]) -> Vec<RuleReport> {
        let inner = self.lock();
        inner.tracker.states(resources, inner.clock.now())
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, BreakerStoreState> {
        self.inner.lock()
    }
}

impl BreakerStoreState {
    fn charge(
        &mut self,
        cost: &TokenCost,
        request: &dyn LoggedRequest,
        now: EpochTime,
    ) -> Result<(), Refusal> {
        if self.is_retired {
            let refusal = || Refusal::NotReady("a newer agent has taken over; connect again".to_owned());
            return if cost.is_enforced() { Err(refusal()) } else { Ok(()) };
        }
        let verdict = self.tracker.charge(cost, now);
        self.conclude(&verdict, cost, request, now)
    }

    fn save_history(&mut self) {
        if !self.is_retired {
            self.history_entries.save(&mut self.tracker.history);
        }
    }

    /// Stores and logs `verdict`. Returns whether a restart would find it.
    fn record(&mut self, verdict: &ChargeResult, request: &dyn LoggedRequest, now: EpochTime) -> bool {
        if verdict.has_grown {
            self.file.save(&self.tracker, self.clock.boot());
        }
        let recorded = self.file.record(&verdict.records, &self.tracker, self.clock.boot());
        verdict.refusals.iter().for_each(|rule_refusal| self.log.note(rule_refusal, request, now));
        if verdict
            .refusals
            .iter()
            .any(|rule_refusal| matches!(rule_refusal.cause, RuleRefusalCause::Opened { .. }))
        {
            self.opened.notify_one();
        }
        recorded
    }

    fn conclude(
        &mut self,
        verdict: &ChargeResult,
        cost: &TokenCost,
        request: &dyn LoggedRequest,
        now: EpochTime,
    ) -> Result<(), Refusal> {
        let recorded = self.record(verdict, request, now);
        match verdict.refusal() {
            Some(rule_refusal) => Err(Refusal::from(rule_refusal)),
            None if recorded || !cost.is_enforced() => Ok(()),
            None => Err(Refusal::NotReady("it cannot record a charge in its state directory".to_owned())),
        }
    }
}

//! Charges and refunds a pod's buckets, and has each change in the state directory before the request goes on.

use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ctrlmesh_api::resource::CircuitBreaker;
use ctrlmesh_policy::breaker::{
    BreakerRules, BreakerStates, ChargeResult, Cost, EpochTime, ObjectHistory, ReserveAttempt, ReserveStep,
    RuleRefusalCause, RuleReport, WriteOutcome,
};
use ctrlmesh_policy::refusal::Refusal;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::clock::Clock;
use super::file::StateFile;
use super::history_file::HistoryFile;
use super::lease_sync::LeaseSync;
use super::log::RefusalLog;
use super::workload_locks::WorkloadLocks;
use crate::state::StateDir;

/// A pod's token buckets and breakers.
pub struct BreakerStore {
    /// One lock covers the state and its files, so that records land in the order of their charges.
    inner: Mutex<BreakerStoreState>,
    /// Notified whenever a write has been answered and its tokens settled.
    settled: Notify,
    pub(super) lease_sync: LeaseSync,
    pub turns: WorkloadLocks,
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
    pub(super) ledger: BreakerStates,
    pub(super) clock: Clock,
    file: StateFile,
    journal: HistoryFile,
    log: RefusalLog,
    opened: Arc<Notify>,
    is_retired: bool,
}

impl BreakerStore {
    /// Reads the state that the last agent stored. Writes nothing until there is a policy.
    /// `opened` is told whenever a breaker opens.
    pub fn open(state: StateDir, opened: Arc<Notify>) -> Self {
        let (journal, history) = HistoryFile::open(state.clone());
        let (file, mut ledger, boot) = StateFile::open(state);
        ledger.history = history;
        let inner = Mutex::new(BreakerStoreState {
            ledger,
            clock: Clock::resume(boot),
            file,
            journal,
            log: RefusalLog::default(),
            opened,
            is_retired: false,
        });
        Self {
            inner,
            lease_sync: LeaseSync::default(),
            settled: Notify::new(),
            turns: WorkloadLocks::default(),
        }
    }

    /// Carries the state over to a new policy. No request may be decided by `guards` before this.
    /// What the status of `resources` says is open for `shard` opens here too.
    pub fn adopt(&self, guards: &BreakerRules, resources: &[CircuitBreaker], shard: Option<&str>) {
        let BreakerStoreState { ledger, clock, file, log, .. } = &mut *self.lock();
        ledger.apply_rules(guards, clock.now());
        ledger.open_shared(resources, shard, clock.now());
        file.save(ledger, clock.boot());
        *log = RefusalLog::default();
    }

    /// Charges nothing from now on, so that another agent can have the file.
    pub fn retire(&self) {
        self.lock().is_retired = true;
    }

    /// Each rule as it is now, with at most `hottest` objects.
    pub fn snapshot(&self, hottest: usize) -> Vec<ctrlmesh_policy::breaker::RuleSnapshot> {
        let inner = self.lock();
        inner.ledger.snapshot(inner.clock.now(), hottest)
    }

    /// Pays for `request`. Once this has returned, a restart will find the tokens spent.
    pub fn charge(&self, bill: &Cost, request: &dyn Display) -> Result<(), Refusal> {
        let mut inner = self.lock();
        let now = inner.clock.now();
        inner.charge(bill, request, now)
    }

    /// Refuses `request` if a breaker is open, and takes nothing otherwise.
    pub fn check_open(&self, bill: &Cost, request: &dyn Display) -> Result<(), Refusal> {
        let mut inner = self.lock();
        let now = inner.clock.now();
        if inner.ledger.is_blocked(bill, now) { inner.charge(bill, request, now) } else { Ok(()) }
    }

    /// Refuses `request` if a rule that counts requests is at its limit, and takes nothing otherwise.
    pub fn check_throttled(&self, bill: &Cost, request: &dyn Display) -> Result<(), Refusal> {
        let mut inner = self.lock();
        let now = inner.clock.now();
        if inner.ledger.is_throttled(bill, now) {
            inner.charge(&bill.unrefundable_part(), request, now)
        } else {
            Ok(())
        }
    }

    /// Tries to pay for the write `request`. Once it is paid, a restart will find the tokens spent, and
    /// [`Self::settle`] must follow.
    pub fn reserve(
        &self,
        bill: &mut Cost,
        attempt: ReserveAttempt,
        request: &dyn Display,
    ) -> Result<TokenReservation, Refusal> {
        let mut inner = self.lock();
        let now = inner.clock.now();
        if inner.is_retired {
            return inner.charge(bill, request, now).map(|()| TokenReservation::Paid);
        }
        let verdict = match inner.ledger.reserve(bill, attempt, now) {
            ReserveStep::Decided(verdict) => verdict,
            ReserveStep::Wait => return Ok(TokenReservation::Wait),
            ReserveStep::Confirm => return Ok(TokenReservation::Confirm),
        };
        let paid = inner.conclude(&verdict, bill, request, now);
        if paid.is_err() && verdict.refusal().is_none() {
            // The charge could not be recorded, so the write is not sent.
            inner.ledger.finish_write(bill, WriteOutcome::Rejected, now);
        }
        paid.map(|()| TokenReservation::Paid)
    }

    /// Gives back the tokens for what a write did not do. Returns how many objects it removed, if that is counted.
    pub fn settle(&self, bill: &Cost, fate: WriteOutcome, request: &dyn Display) -> u32 {
        let mut inner = self.lock();
        let now = inner.clock.now();
        let settlement = inner.ledger.finish_write(bill, fate, now);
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
        let result = act(&mut inner.ledger.history, inner.clock.now());
        inner.save_history();
        result
    }

    /// The state of each rule of `resources`.
    pub fn states(&self, resources: &[CircuitBreaker]) -> Vec<RuleReport> {
        let inner = self.lock();
        inner.ledger.states(resources, inner.clock.now())
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, BreakerStoreState> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl BreakerStoreState {
    fn charge(&mut self, bill: &Cost, request: &dyn Display, now: EpochTime) -> Result<(), Refusal> {
        if self.is_retired {
            let refusal = || Refusal::NotReady("a newer agent has taken over; connect again".to_owned());
            return if bill.is_enforced() { Err(refusal()) } else { Ok(()) };
        }
        let verdict = self.ledger.charge(bill, now);
        self.conclude(&verdict, bill, request, now)
    }

    fn save_history(&mut self) {
        if !self.is_retired {
            self.journal.save(&mut self.ledger.history);
        }
    }

    /// Stores and logs `verdict`. Returns whether a restart would find it.
    fn record(&mut self, verdict: &ChargeResult, request: &dyn Display, now: EpochTime) -> bool {
        if verdict.has_grown {
            self.file.save(&self.ledger, self.clock.boot());
        }
        let recorded = self.file.record(&verdict.records, &self.ledger, self.clock.boot());
        verdict.trips.iter().for_each(|trip| self.log.note(trip, request, now));
        if verdict.trips.iter().any(|trip| matches!(trip.cause, RuleRefusalCause::Opened { .. })) {
            self.opened.notify_one();
        }
        recorded
    }

    fn conclude(
        &mut self,
        verdict: &ChargeResult,
        bill: &Cost,
        request: &dyn Display,
        now: EpochTime,
    ) -> Result<(), Refusal> {
        let recorded = self.record(verdict, request, now);
        match verdict.refusal() {
            Some(trip) => Err(Refusal::from(trip)),
            None if recorded || !bill.is_enforced() => Ok(()),
            None => Err(Refusal::NotReady("it cannot record a charge in its state directory".to_owned())),
        }
    }
}

//! A pod's bucket levels and breaker states: the ledger, with a clock, a file and a log.

mod clock;
mod file;
mod levels;
mod log;

use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ctrlmesh_api::guard::{Bill, Cause, Guards, Ledger, Time};
use ctrlmesh_api::refusal::Refusal;
use ctrlmesh_api::report::RuleState;
use ctrlmesh_api::resource::CircuitBreaker;
use tokio::sync::Notify;

use self::clock::Clock;
use self::file::StateFile;
use self::levels::Reporting;
use self::log::TripLog;
use crate::state::StateDir;

pub struct Breakers {
    /// One lock covers the ledger and its file, so that records land in the order of their charges.
    inner: Mutex<Inner>,
    reporting: Reporting,
}

struct Inner {
    ledger: Ledger,
    clock: Clock,
    file: StateFile,
    log: TripLog,
    opened: Arc<Notify>,
    is_retired: bool,
}

impl Breakers {
    /// Takes up where the last agent left off. Writes nothing until there is a policy.
    /// `opened` is told whenever a breaker opens.
    pub fn open(state: StateDir, opened: Arc<Notify>) -> Self {
        let (file, ledger, boot) = StateFile::open(state);
        let inner = Mutex::new(Inner {
            ledger,
            clock: Clock::resume(boot),
            file,
            log: TripLog::default(),
            opened,
            is_retired: false,
        });
        Self { inner, reporting: Reporting::default() }
    }

    /// Carries the state over to a new policy. No request may be decided by `guards` before this.
    /// What the status of `resources` says is open for `shard` opens here too.
    pub fn adopt(&self, guards: &Guards, resources: &[CircuitBreaker], shard: Option<&str>) {
        let Inner { ledger, clock, file, log, .. } = &mut *self.lock();
        ledger.adopt(guards, clock.now());
        ledger.open_shared(resources, shard, clock.now());
        file.save(ledger, clock.boot());
        *log = TripLog::default();
    }

    /// Charges nothing from now on, so that another agent can have the file.
    pub fn retire(&self) {
        self.lock().is_retired = true;
    }

    /// Each rule as it is now, with at most `hottest` objects.
    pub fn snapshot(&self, hottest: usize) -> Vec<ctrlmesh_api::guard::RuleSnapshot> {
        let inner = self.lock();
        inner.ledger.snapshot(inner.clock.now(), hottest)
    }

    /// Pays for `request`. Once this has returned, a restart will find the tokens spent.
    pub fn charge(&self, bill: &Bill, request: &dyn Display) -> Result<(), Refusal> {
        let mut inner = self.lock();
        let now = inner.clock.now();
        inner.charge(bill, request, now)
    }

    /// Refuses `request` if a breaker is open, and takes nothing otherwise.
    pub fn check_open(&self, bill: &Bill, request: &dyn Display) -> Result<(), Refusal> {
        let mut inner = self.lock();
        let now = inner.clock.now();
        if inner.ledger.is_blocked(bill, now) { inner.charge(bill, request, now) } else { Ok(()) }
    }

    /// The state of each rule of `resources`.
    pub fn states(&self, resources: &[CircuitBreaker]) -> Vec<RuleState> {
        let inner = self.lock();
        inner.ledger.states(resources, inner.clock.now())
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Inner {
    fn charge(&mut self, bill: &Bill, request: &dyn Display, now: Time) -> Result<(), Refusal> {
        if self.is_retired {
            let refusal = || Refusal::NotReady("a newer agent has taken over; connect again".to_owned());
            return if bill.is_enforced() { Err(refusal()) } else { Ok(()) };
        }
        let verdict = self.ledger.charge(bill, now);
        if verdict.has_grown {
            self.file.save(&self.ledger, self.clock.boot());
        }
        let recorded = self.file.record(&verdict.records, &self.ledger, self.clock.boot());
        verdict.trips.iter().for_each(|trip| self.log.note(trip, request, now));
        if verdict.trips.iter().any(|trip| matches!(trip.cause, Cause::Opened { .. })) {
            self.opened.notify_one();
        }
        match verdict.refusal() {
            Some(trip) => Err(Refusal::Breaker(Box::new(trip.clone()))),
            None if recorded || !bill.is_enforced() => Ok(()),
            None => Err(Refusal::NotReady("it cannot record a charge in its state directory".to_owned())),
        }
    }
}

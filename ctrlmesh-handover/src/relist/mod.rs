//! Makes a running operator's informers relist when its shard changes: `handover: Live`.
//!
//! An informer rebuilds its cache when it is told that its `resourceVersion` has expired. So the agent ends the watches
//! that the change affects, answers 410 to any read that resumes from a version before the change, and serves relists
//! with consistent reads. Until the last informer has relisted, the operator knows a gained namespace only in part, and
//! might take a child for an orphan. So its writes there are refused.

mod floors;
mod initial;
mod read;
mod seats;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ctrlmesh_policy::shard::{Held, Shard, View};
use ctrlmesh_wire::request::{Query, RequestInfo, Verb};
use serde::{Deserialize, Serialize};

use self::floors::Floors;
use self::read::Start;
use self::seats::{Seat, Seats, Subject};

pub use self::initial::InitialEvents;
pub use self::read::{Version, make_consistent};
pub use self::seats::{Ended, Key, PATIENCE, Ticket};

/// How long writes still wait after the last relist. An informer starts its watch when it has queued what it listed, a
/// moment before its cache shows it all.
const SETTLING: Duration = Duration::from_millis(200);
/// For how long versions from before a handover are expired, once every known informer has relisted.
const MEMORY: Duration = Duration::from_secs(3600);
/// What [`RelistTracker::awaited`] names while it waits for informers that only an earlier agent process has seen.
pub const UNKNOWN: &str = "any resource whose informer the restarted agent has yet to hear from";
const VERSION: u32 = 1;

/// What the agent does with a list or watch after a handover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ruling {
    /// The request is forwarded unchanged.
    #[default]
    Pass,
    /// The request is a relist, and must be [made consistent](make_consistent). If
    /// [`RelistTracker::needs_min_resource_version`], that version is read first.
    Relist {
        /// Whether it is a streaming list, which has relisted only once its initial events have ended.
        is_streaming: bool,
    },
    /// The request resumes from before the handover, and gets a 410.
    Expire,
}

/// Tracks a pod's informers, and which of them must still relist after a handover. `H` is a handle that ends a watch.
pub struct Ledger<H> {
    namespace: String,
    seats: Seats<H>,
    /// Until when there may be an informer that only an earlier process has seen.
    blind_until: Instant,
    change: Option<Change>,
    is_unsaved: bool,
}

/// The change of shard in one handover, or in several in a row.
struct Change {
    /// The shards that a cache may still show, oldest first.
    from: Vec<Former>,
    to: (Held, Shard),
    floors: Floors,
    phase: Phase,
}

struct Former {
    held: Held,
    shard: Shard,
    /// When the last known informer relisted after the pod left this shard. `None` until then.
    left: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Phase {
    Relisting { is_blind: bool, last_paid: Option<Instant> },
    Done,
}

/// The stored form of a [`RelistTracker`], which a restarted agent resumes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// The former shards, each with whether writes still wait for the informers to relist.
    from: Vec<(Held, bool)>,
    to: Held,
    floors: Floors,
    /// The informers that must still relist. `None` if there may be unknown ones too.
    debtors: Option<Vec<(Key, Subject)>>,
}

impl Record {
    /// Reads the stored form, which is JSON.
    pub fn decode(stored: &[u8]) -> Option<Self> {
        serde_json::from_slice(stored).ok().filter(|record: &Self| record.version <= VERSION)
    }
}

impl<H> Ledger<H> {
    /// A tracker for a pod of `namespace`. `is_running` says that an earlier agent process has served its operator.
    pub fn new(namespace: &str, is_running: bool, now: Instant) -> Self {
        Self {
            namespace: namespace.to_owned(),
            seats: Seats::new(now),
            blind_until: if is_running { now + PATIENCE } else { now },
            change: None,
            is_unsaved: false,
        }
    }

    /// Goes on from what an earlier process has saved.
    pub fn resume(&mut self, Record { from, to, floors, debtors, .. }: Record, now: Instant) {
        let phase = match from.iter().any(|(_, is_awaited)| *is_awaited) {
            true => Phase::Relisting { is_blind: debtors.is_none(), last_paid: None },
            false => Phase::Done,
        };
        for (key, subject) in debtors.into_iter().flatten() {
            self.seats.reserve(key, Seat { subject, owes: true }, now);
        }
        let former = |(held, is_awaited): (Held, bool)| {
            Some(Former { shard: held.shard(&self.namespace)?, held, left: (!is_awaited).then_some(now) })
        };
        let from = from.into_iter().filter_map(former).collect();
        self.change = to.shard(&self.namespace).map(|shard| Change { from, to: (to, shard), floors, phase });
    }

    /// Notes that the pod's shard changes now, and gives the handles of the watches that must end.
    pub fn switch(&mut self, from: &Held, to: &Held, now: Instant) -> Vec<H> {
        let Some((before, after)) = from.shard(&self.namespace).zip(to.shard(&self.namespace)) else {
            return Vec::new();
        };
        self.advance(now);
        let owes = |seat: &Seat| {
            let request = seat.subject.request();
            differ(&before, &after, &request).then(|| can_show_gains(&after, &request))
        };
        let ended = self.seats.evict(owes, now);

        let mut formers = self.change.take().map(|change| change.from).unwrap_or_default();
        formers.retain(|former| former.held != *from);
        formers.push(Former { held: from.clone(), shard: before, left: None });
        let phase = Phase::Relisting { is_blind: now < self.blind_until, last_paid: None };
        self.change =
            Some(Change { from: formers, to: (to.clone(), after), floors: Floors::default(), phase });
        self.is_unsaved = true;
        ended
    }

    /// Applies the timeouts that have passed by `now`. Call it before asking anything.
    pub fn advance(&mut self, now: Instant) {
        self.seats.sweep(now);
        let Some(change) = &mut self.change else { return };
        match change.phase {
            Phase::Relisting { is_blind, last_paid } => {
                let waits =
                    (is_blind && now < self.blind_until) || last_paid.is_some_and(|at| now < at + SETTLING);
                if !waits && self.seats.debtors().next().is_none() {
                    change.from.iter_mut().for_each(|former| former.left = former.left.or(Some(now)));
                    (change.phase, self.is_unsaved) = (Phase::Done, true);
                }
            }
            Phase::Done => {
                change.from.retain(|former| former.left.is_none_or(|left| now < left + MEMORY));
                if change.from.is_empty() {
                    (self.change, self.is_unsaved) = (None, true);
                }
            }
        }
    }

    /// Whether lists matter at present. If not, the tracker need not be told of them.
    pub fn heeds_lists(&self) -> bool {
        self.change.is_some() || self.seats.has_vacancies()
    }

    /// Whether informers are still relisting, so that some writes may have to be refused.
    pub fn withholds(&self) -> bool {
        self.change.as_ref().is_some_and(|change| matches!(change.phase, Phase::Relisting { .. }))
    }

    /// Whether a list or watch could have shown other objects before a handover.
    pub fn affects(&self, request: &RequestInfo) -> bool {
        let differs = |change: &Change| change.from.iter().any(|it| differ(&it.shard, &change.to.1, request));
        self.change.as_ref().is_some_and(differs)
    }

    /// Decides on a list or watch.
    pub fn rule(&mut self, key: Key, request: &RequestInfo, query: &Query<'_>) -> Ruling {
        let is_affected = self.affects(request);
        let Some(change) = self.change.as_mut().filter(|_| is_affected) else { return Ruling::Pass };
        let version = match Start::of(request, query) {
            Start::At(version) => version,
            start => return Ruling::Relist { is_streaming: start == Start::Streaming },
        };
        match change.floors.compare(request, version) {
            Ordering::Less => Ruling::Expire,
            Ordering::Equal if self.seats.is_known_to_be_stale(key) && request.verb == Verb::Watch => {
                // Only once: a caller that lists by other selectors than it watches would never get past this.
                self.seats.excuse(key);
                Ruling::Expire
            }
            Ordering::Equal | Ordering::Greater => Ruling::Pass,
        }
    }

    /// Whether the resource's present version must be read and [recorded](Self::record_min_resource_version) before a
    /// relist.
    pub fn wants_floor(&self, request: &RequestInfo) -> bool {
        self.change.as_ref().is_some_and(|change| change.floors.is_wanted(request))
    }

    /// Takes the version of a consistent read that was sent after the last [`Self::switch`].
    pub fn learn_floor(&mut self, request: &RequestInfo, version: Version) {
        self.is_unsaved |= self.change.as_mut().is_some_and(|change| change.floors.learn(request, version));
    }

    /// Notes that a list or watch has come in. If it returns true, [`Self::end_read`] must follow.
    pub fn begin_read(&mut self, key: Key) -> bool {
        self.seats.begin_read(key)
    }

    /// Notes that such a list or watch has been answered in full, or abandoned.
    pub fn end_read(&mut self, key: Key, ended: Ended, now: Instant) {
        self.seats.end_read(key, ended, now);
    }

    /// Notes a watch that the apiserver has accepted. To go on watching is how an informer shows that it has relisted.
    pub fn seat(
        &mut self,
        key: Key,
        request: &RequestInfo,
        ruling: Ruling,
        handle: H,
        now: Instant,
    ) -> Ticket {
        let is_behind = matches!(ruling, Ruling::Expire | Ruling::Relist { is_streaming: true });
        let owes = is_behind
            && self.withholds()
            && self.change.as_ref().is_some_and(|change| can_show_gains(&change.to.1, request));
        if !owes && self.affects(request) {
            self.note_payment(now);
        }
        self.seats.take(key, Seat { subject: Subject::of(request), owes }, handle)
    }

    /// Notes that a streaming list's initial events have ended.
    pub fn relisted(&mut self, ticket: Ticket, now: Instant) {
        self.note_payment(now);
        self.seats.settle(ticket);
    }

    /// Notes that a watch has ended.
    pub fn leave(&mut self, ticket: Ticket, now: Instant) {
        self.seats.leave(ticket, now);
    }

    /// Whether a write to the object `name` must wait for the informers.
    pub fn refuses(&self, request: &RequestInfo, name: &str) -> bool {
        let Some(Change { from, to: (_, to), .. }) = &self.change else { return false };
        let is_gained = |former: &Shard| match (request.verb, request.namespace.is_empty() && name.is_empty())
        {
            (Verb::DeleteCollection, true) => differ(former, to, request),
            // A new cluster-scoped object with a generated name belongs to no shard yet.
            (_, true) => false,
            (_, false) => to.loses(former, request, name),
        };
        from.iter().any(|former| former.left.is_none() && is_gained(&former.shard))
    }

    /// The resources whose informers have yet to relist.
    pub fn awaited(&self, now: Instant) -> Vec<String> {
        let Some(Change { phase: Phase::Relisting { is_blind, .. }, .. }) = &self.change else {
            return Vec::new();
        };
        let known: BTreeSet<_> =
            self.seats.debtors().map(|(_, it)| floors::resource(&it.request())).collect();
        known.into_iter().chain((*is_blind && now < self.blind_until).then(|| UNKNOWN.to_owned())).collect()
    }

    /// Whether [`Self::to_stored`] has changed since this was last asked, in a way that a restart must know of.
    pub fn take_unsaved(&mut self) -> bool {
        std::mem::take(&mut self.is_unsaved)
    }

    /// What to store, if anything.
    pub fn record(&self) -> Option<Record> {
        let Change { from, to: (to, _), floors, phase } = self.change.as_ref()?;
        let debtors = self.seats.debtors().map(|(key, subject)| (key, subject.clone()));
        Some(Record {
            version: VERSION,
            from: from.iter().map(|former| (former.held.clone(), former.left.is_none())).collect(),
            to: to.clone(),
            floors: floors.clone(),
            debtors: (!matches!(phase, Phase::Relisting { is_blind: true, .. })).then(|| debtors.collect()),
        })
    }

    fn note_payment(&mut self, now: Instant) {
        if let Some(Change { phase: Phase::Relisting { last_paid, .. }, .. }) = &mut self.change
            && self.seats.debtors().next().is_some()
        {
            *last_paid = Some(now);
        }
    }
}

/// Whether a list or watch may show other objects in one shard than in the other.
fn differ(one: &Shard, other: &Shard, request: &RequestInfo) -> bool {
    let views = [one.view(request), other.view(request)];
    let [filtered, other_filtered] = views.each_ref().map(View::has_foreign_objects);
    // One namespace is in a shard or it is not.
    let keys_differ =
        if request.namespace.is_empty() { filtered || other_filtered } else { filtered != other_filtered };
    keys_differ || views[0].label_selector() != views[1].label_selector()
}

/// Whether a watch can show objects that `shard` has gained. One on a single namespace outside the shard cannot.
fn can_show_gains(shard: &Shard, request: &RequestInfo) -> bool {
    request.namespace.is_empty() || !shard.view(request).has_foreign_objects()
}

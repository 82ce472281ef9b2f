//! Which informers the operator has, as far as its requests show.
//!
//! An informer has no name, and is not always watching. So each watch counts as one informer, keyed by what it asks
//! for. When the watch ends, the informer stays in the table as idle, and the next watch with the same key is taken to
//! be from it.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use ctrlmesh_wire::request::{Query, RequestInfo, Verb};
use fnv::FnvHasher;
use serde::{Deserialize, Serialize};

/// How long an informer may be silent before it counts as gone. client-go backs off for up to a minute.
pub const PATIENCE: Duration = Duration::from_secs(65);
/// A caller that has listed this often without watching is polling, so its lists no longer keep an idle informer alive.
const MAX_LISTS: u8 = 5;
/// The limit on idle informers that need no relist. Only a flood of one-off watches comes near it.
const MAX_VACANT: usize = 4096;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// What the lists and watches of one informer have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(u64);

impl Key {
    /// The key of a list or watch, whose `query` is still as the caller sent it.
    pub fn of(request: &RequestInfo, query: &Query<'_>) -> Self {
        let selectors = ["labelSelector", "fieldSelector"].map(|key| query.first(key).unwrap_or_default());
        let RequestInfo { group, resource, namespace, name, .. } = request;
        let mut hasher = FnvHasher::default();
        let parts: [&str; 6] = [group, resource, namespace, name, &selectors[0], &selectors[1]];
        for part in parts {
            hasher.write(part.as_bytes());
            hasher.write_u8(0xff);
        }
        hasher.write(request.cluster.as_bytes());
        Self(hasher.finish())
    }

    fn tickets(self) -> RangeInclusive<Ticket> {
        Ticket(self, 0)..=Ticket(self, u64::MAX)
    }
}

/// Identifies one open watch in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(Key, u64);

/// The collection that an informer follows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    group: Box<str>,
    resource: Box<str>,
    namespace: Box<str>,
    name: Box<str>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    cluster: Box<str>,
}

impl Subject {
    pub fn of(request: &RequestInfo) -> Self {
        let RequestInfo { group, resource, namespace, name, .. } = request;
        let [group, resource, namespace, name] = [group, resource, namespace, name].map(|it| it[..].into());
        Self { group, resource, namespace, name, cluster: request.cluster[..].into() }
    }

    pub fn request(&self) -> RequestInfo {
        RequestInfo {
            group: self.group.to_string(),
            resource: self.resource.to_string(),
            namespace: self.namespace.to_string(),
            name: self.name.to_string(),
            cluster: self.cluster.to_string(),
            ..RequestInfo::to(Verb::Watch)
        }
    }
}

pub struct Seat {
    pub subject: Subject,
    /// Whether the informer has yet to relist.
    pub owes: bool,
}

struct Vacancy {
    seat: Seat,
    last_heard: Instant,
    /// How many lists have succeeded since its watch ended.
    lists: u8,
}

/// How a list or watch request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// It was the first page of a list, and succeeded.
    Listed,
    /// It was a later page, or it failed.
    Otherwise,
    /// It was a watch, and the apiserver accepted it.
    Seated,
}

/// The operator's informers, watching or idle. `H` is a handle that ends a watch.
pub struct Seats<H> {
    taken: BTreeMap<Ticket, (Seat, H)>,
    vacant: BTreeMap<Ticket, Vacancy>,
    /// How many reads of each key are under way. However long one takes, its informer is there.
    reading: BTreeMap<Key, usize>,
    issued: u64,
    swept: Instant,
}

impl<H> Seats<H> {
    pub fn new(now: Instant) -> Self {
        let (taken, vacant, reading) = Default::default();
        Self { taken, vacant, reading, issued: 0, swept: now }
    }

    /// Adds a watch. It takes the place of an idle informer with the same key, if there is one.
    pub fn take(&mut self, key: Key, seat: Seat, handle: H) -> Ticket {
        // Of several informers with one key, an up-to-date watch is from the one that has just listed, or else from one
        // that needed no relist.
        let fit = |it: &Vacancy| match seat.owes {
            true => (it.seat.owes, it.lists == 0),
            false => (it.lists > 0, !it.seat.owes),
        };
        let own = self.vacant.range(key.tickets()).max_by_key(|(_, it)| fit(it)).map(|(ticket, _)| *ticket);
        own.and_then(|ticket| self.vacant.remove(&ticket));
        let ticket = self.issue(key);
        self.taken.insert(ticket, (seat, handle));
        ticket
    }

    /// Adds, as idle, an informer that an earlier agent process knew.
    pub fn reserve(&mut self, key: Key, seat: Seat, now: Instant) {
        let ticket = self.issue(key);
        self.vacant.insert(ticket, Vacancy { seat, last_heard: now, lists: 0 });
    }

    pub fn leave(&mut self, ticket: Ticket, now: Instant) {
        if let Some((seat, _)) = self.taken.remove(&ticket)
            && (seat.owes || self.vacant.len() < MAX_VACANT)
        {
            self.vacant.insert(ticket, Vacancy { seat, last_heard: now, lists: 0 });
        }
    }

    /// Makes idle each informer for which `needs_relist` gives `Some`, and returns the handles of their watches.
    pub fn evict(&mut self, owes: impl Fn(&Seat) -> Option<bool>, now: Instant) -> Vec<H> {
        let mut handles = Vec::new();
        for (ticket, (seat, handle)) in self.taken.extract_if(.., |_, (seat, _)| owes(seat).is_some()) {
            self.vacant.insert(ticket, Vacancy { seat, last_heard: now, lists: 0 });
            handles.push(handle);
        }
        for vacancy in self.vacant.values_mut() {
            if let Some(owes) = owes(&vacancy.seat) {
                (vacancy.seat.owes, vacancy.lists) = (owes, 0);
            }
        }
        handles
    }

    pub fn settle(&mut self, ticket: Ticket) {
        if let Some((seat, _)) = self.taken.get_mut(&ticket) {
            seat.owes = false;
        }
    }

    /// Whether the read may be that of an informer between two watches. If so, [`Self::end_read`] must follow.
    pub fn begin_read(&mut self, key: Key) -> bool {
        let is_expected = self.vacant.range(key.tickets()).next().is_some();
        if is_expected {
            *self.reading.entry(key).or_default() += 1;
        }
        is_expected
    }

    pub fn end_read(&mut self, key: Key, ended: Ended, now: Instant) {
        if let Some(others) = self.reading.remove(&key).map(|count| count - 1).filter(|others| *others > 0) {
            self.reading.insert(key, others);
        }
        let vacancies = self.vacant.range_mut(key.tickets()).map(|(_, vacancy)| vacancy);
        let quietest = vacancies.filter(|it| it.lists < MAX_LISTS).min_by_key(|it| it.last_heard);
        if let Some(vacancy) = quietest.filter(|_| ended != Ended::Seated) {
            vacancy.last_heard = now;
            vacancy.lists += u8::from(ended == Ended::Listed);
        }
    }

    /// Whether every informer that a watch of `key` could be from needs a relist, and has not listed.
    pub fn is_known_to_be_stale(&self, key: Key) -> bool {
        let mut vacancies = self.vacant.range(key.tickets()).peekable();
        vacancies.peek().is_some() && vacancies.all(|(_, it)| it.seat.owes && it.lists == 0)
    }

    /// Treats the informers of `key` as having listed.
    pub fn excuse(&mut self, key: Key) {
        self.vacant.range_mut(key.tickets()).for_each(|(_, vacancy)| vacancy.lists = vacancy.lists.max(1));
    }

    pub fn has_vacancies(&self) -> bool {
        !self.vacant.is_empty()
    }

    pub fn debtors(&self) -> impl Iterator<Item = (Key, &Subject)> {
        let taken = self.taken.iter().map(|(ticket, (seat, _))| (ticket, seat));
        let all = self.vacant.iter().map(|(ticket, it)| (ticket, &it.seat)).chain(taken);
        all.filter(|(_, seat)| seat.owes).map(|(ticket, seat)| (ticket.0, &seat.subject))
    }

    /// Forgets the informers that have gone.
    pub fn sweep(&mut self, now: Instant) {
        if now.saturating_duration_since(self.swept) >= SWEEP_INTERVAL {
            self.swept = now;
            self.vacant.retain(|Ticket(key, _), vacancy| {
                now < vacancy.last_heard + PATIENCE
                    || (vacancy.lists < MAX_LISTS && self.reading.contains_key(key))
            });
        }
    }

    fn issue(&mut self, key: Key) -> Ticket {
        self.issued += 1;
        Ticket(key, self.issued)
    }
}

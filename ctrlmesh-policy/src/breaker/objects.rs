//! The breakers of a `perObject` rule, in a table of fixed size.

use std::collections::HashMap;

use ctrlmesh_wire::request::RequestInfo;

use super::breaker::Breaker;
use super::{Rule, Time, digest};
use crate::egress::Outbound;

/// How many objects one rule tracks.
pub const TRACKED_OBJECTS: usize = 2048;
/// How many a full table forgets at once. That spreads the cost of choosing them, and gives a newcomer
/// time to prove hot.
const SWEEP: usize = TRACKED_OBJECTS / 4;
/// The longest label, which fits a slot of the state file.
pub(super) const LABEL_BYTES: usize = 180;

/// Which object a request is about. Its subresources are part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Object {
    pub key: u64,
    /// As `deployments.apps shop/web`.
    pub label: String,
}

impl Object {
    /// Requests with no name, such as lists, share their collection's `*`.
    pub fn of(request: &RequestInfo) -> Self {
        let RequestInfo { group, resource, namespace, name, .. } = request;
        let namespace = if request.is("", "namespaces") { "" } else { namespace };
        let name = if name.is_empty() { "*" } else { name };
        let dot = if group.is_empty() { "" } else { "." };
        let slash = if namespace.is_empty() { "" } else { "/" };
        let place = if request.cluster.is_empty() { "" } else { " in cluster " };
        Self::labelled(&format!("{resource}{dot}{group} {namespace}{slash}{name}{place}{}", request.cluster))
    }

    /// Each host is one. A path can hold a secret, and a label is logged.
    pub fn of_outbound(call: &Outbound<'_>) -> Self {
        Self::labelled(&format!("host {}", call.host))
    }

    fn labelled(label: &str) -> Self {
        Self {
            key: digest(&[label.as_bytes()]),
            label: label[..label.floor_char_boundary(LABEL_BYTES)].into(),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub object: Object,
    pub breaker: Breaker,
    pub requests: u64,
    pub refused: u64,
    /// Requests, each fading with a time constant of a minute, as of `seen`.
    recent: f64,
    seen: Time,
}

impl Entry {
    pub fn new(object: Object, breaker: Breaker) -> Self {
        Self { object, breaker, requests: 0, refused: 0, recent: 0.0, seen: breaker.bucket.at }
    }

    pub fn count_request(&mut self, now: Time) {
        (self.recent, self.seen) = (self.per_minute(now) + 1.0, now);
        self.requests += 1;
    }

    /// For a steady loop, this settles at its requests a minute.
    pub fn per_minute(&self, now: Time) -> f64 {
        self.recent * (-now.saturating_sub(self.seen).as_secs_f64() / 60.0).exp()
    }

    /// What forgetting it would lose: first a limit that is biting, then spent tokens and its record.
    fn worth(&self, rule: &Rule, now: Time) -> (bool, f64) {
        let spent = rule.rate.burst.saturating_sub(self.breaker.bucket.tokens(rule.rate));
        (self.refused > 0 && spent > 0, f64::from(spent) + self.per_minute(now))
    }
}

/// An entry keeps its slot for as long as it is tracked, in memory and in the state file.
#[derive(Debug, Default)]
pub(super) struct Table {
    slots: Vec<Option<Entry>>,
    by_key: HashMap<u64, usize>,
    free: Vec<usize>,
}

impl Table {
    /// A forgotten object stays in the file until its slot is reused, so one can be there twice.
    pub fn restore(mut slots: Vec<Option<Entry>>) -> Self {
        let mut stored: Vec<(Time, u64, usize)> = (slots.iter().enumerate())
            .filter_map(|(slot, entry)| entry.as_ref().map(|it| (it.breaker.bucket.at, it.object.key, slot)))
            .collect();
        stored.sort_unstable();
        let mut by_key = HashMap::new();
        for (_, key, slot) in stored {
            if let Some(older) = by_key.insert(key, slot) {
                slots[older] = None;
            }
        }
        let free = (0..slots.len()).rev().filter(|slot| slots[*slot].is_none()).collect();
        Self { slots, by_key, free }
    }

    pub fn at(&self, slot: usize) -> Option<&Entry> {
        self.slots.get(slot)?.as_ref()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.slots.iter().flatten()
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.slots.iter_mut().flatten()
    }

    pub fn find(&mut self, object: &Object) -> Option<(usize, &mut Entry)> {
        let slot = *self.by_key.get(&object.key)?;
        Some((slot, self.slots.get_mut(slot)?.as_mut()?))
    }

    /// Like [`Self::find`], but starts tracking a new object. `None` if open breakers leave no room.
    pub fn track(&mut self, object: &Object, rule: &Rule, now: Time) -> Option<(usize, &mut Entry)> {
        if !self.by_key.contains_key(&object.key) {
            if self.free.is_empty() {
                self.make_room(rule, now);
            }
            let slot = self.free.pop()?;
            self.slots[slot] = Some(Entry::new(object.clone(), Breaker::new(rule.rate, now)));
            self.by_key.insert(object.key, slot);
        }
        self.find(object)
    }

    fn make_room(&mut self, rule: &Rule, now: Time) {
        if self.slots.len() < TRACKED_OBJECTS {
            self.free.push(self.slots.len());
            return self.slots.push(None);
        }
        let mut closed = Vec::new();
        for (slot, entry) in self.slots.iter_mut().enumerate() {
            let Some(entry) = entry else { continue };
            entry.breaker.advance(rule, now);
            if entry.breaker.open_since().is_none() {
                closed.push((entry.worth(rule, now), entry.object.key, slot));
            }
        }
        if closed.len() < SWEEP {
            return;
        }
        closed.select_nth_unstable_by(SWEEP - 1, |(a, ..), (b, ..)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        for (_, key, slot) in closed.into_iter().take(SWEEP) {
            self.by_key.remove(&key);
            self.slots[slot] = None;
            self.free.push(slot);
        }
    }
}

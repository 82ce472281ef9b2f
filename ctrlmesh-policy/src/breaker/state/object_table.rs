//! The breakers of a `perObject` rule, in a table of fixed size.

use std::collections::HashMap;

use super::bucket_breaker::BucketBreaker;
use crate::breaker::cost::{ObjectKey, TRACKED_OBJECTS};
use crate::breaker::rules::BreakerRule;
use crate::breaker::time::EpochTime;

/// How many objects a full table evicts at once. That spreads the cost of choosing them, and gives a new object time
/// to show that it is busy.
const EVICTION_BATCH: usize = TRACKED_OBJECTS / 4;

/// The breaker and the request counts of one object.
#[derive(Clone, Debug)]
pub(super) struct ObjectBreaker {
    pub object: ObjectKey,
    pub breaker: BucketBreaker,
    pub requests: u64,
    pub refused: u64,
    /// The count of requests as of `seen`, in which each decays with a time constant of a minute.
    recent: f64,
    seen: EpochTime,
}

impl ObjectBreaker {
    pub fn new(object: ObjectKey, breaker: BucketBreaker) -> Self {
        Self { object, breaker, requests: 0, refused: 0, recent: 0.0, seen: breaker.bucket.at }
    }

    pub fn count_request(&mut self, now: EpochTime) {
        (self.recent, self.seen) = (self.per_minute(now) + 1.0, now);
        self.requests += 1;
    }

    /// The recent rate of requests. For a steady loop, this converges on its requests a minute.
    pub fn per_minute(&self, now: EpochTime) -> f64 {
        self.recent * (-now.saturating_sub(self.seen).as_secs_f64() / 60.0).exp()
    }

    /// Ranks the object for eviction, lowest first. One that is being refused ranks highest, and then those with the
    /// most spent tokens and recent requests.
    fn eviction_rank(&self, rule: &BreakerRule, now: EpochTime) -> (bool, f64) {
        let spent = rule.rate.burst.saturating_sub(self.breaker.bucket.tokens(rule.rate));
        (self.refused > 0 && spent > 0, f64::from(spent) + self.per_minute(now))
    }
}

/// The breakers of the objects that a `perObject` rule tracks. An object keeps its position for as long as it is
/// tracked, in memory and in the state file.
#[derive(Debug, Default)]
pub(super) struct ObjectBreakerTable {
    positions: Vec<Option<ObjectBreaker>>,
    by_key: HashMap<u64, usize>,
    free: Vec<usize>,
}

impl ObjectBreakerTable {
    /// Rebuilds a table from the state file. An evicted object stays there until its position is reused, so one can
    /// appear twice, and then the newer wins.
    pub fn restore(mut positions: Vec<Option<ObjectBreaker>>) -> Self {
        let mut stored: Vec<(EpochTime, u64, usize)> = (positions.iter().enumerate())
            .filter_map(|(position, entry)| {
                entry.as_ref().map(|it| (it.breaker.bucket.at, it.object.key, position))
            })
            .collect();
        stored.sort_unstable();
        let mut by_key = HashMap::new();
        for (_, key, position) in stored {
            if let Some(older) = by_key.insert(key, position) {
                positions[older] = None;
            }
        }
        let free = (0..positions.len()).rev().filter(|position| positions[*position].is_none()).collect();
        Self { positions, by_key, free }
    }

    pub fn at(&self, position: usize) -> Option<&ObjectBreaker> {
        self.positions.get(position)?.as_ref()
    }

    pub fn entries(&self) -> impl Iterator<Item = &ObjectBreaker> {
        self.positions.iter().flatten()
    }

    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut ObjectBreaker> {
        self.positions.iter_mut().flatten()
    }

    pub fn find(&mut self, object: &ObjectKey) -> Option<(usize, &mut ObjectBreaker)> {
        let position = *self.by_key.get(&object.key)?;
        Some((position, self.positions.get_mut(position)?.as_mut()?))
    }

    /// Like [`Self::find`], but starts tracking a new object. `None` if open breakers leave no room.
    pub fn track(
        &mut self,
        object: &ObjectKey,
        rule: &BreakerRule,
        now: EpochTime,
    ) -> Option<(usize, &mut ObjectBreaker)> {
        if !self.by_key.contains_key(&object.key) {
            if self.free.is_empty() {
                self.make_room(rule, now);
            }
            let position = self.free.pop()?;
            self.positions[position] =
                Some(ObjectBreaker::new(object.clone(), BucketBreaker::new(rule.rate, now)));
            self.by_key.insert(object.key, position);
        }
        self.find(object)
    }

    fn make_room(&mut self, rule: &BreakerRule, now: EpochTime) {
        if self.positions.len() < TRACKED_OBJECTS {
            self.free.push(self.positions.len());
            return self.positions.push(None);
        }
        let mut closed = Vec::new();
        for (position, entry) in self.positions.iter_mut().enumerate() {
            let Some(entry) = entry else { continue };
            entry.breaker.advance(rule, now);
            if entry.breaker.open_since().is_none() {
                closed.push((entry.eviction_rank(rule, now), entry.object.key, position));
            }
        }
        if closed.len() < EVICTION_BATCH {
            return;
        }
        closed.select_nth_unstable_by(EVICTION_BATCH - 1, |(a, ..), (b, ..)| {
            a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
        });
        for (_, key, position) in closed.into_iter().take(EVICTION_BATCH) {
            self.by_key.remove(&key);
            self.positions[position] = None;
            self.free.push(position);
        }
    }
}

//! Judges what the informers saw by what the writers did, and by what the apiserver holds at the end.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use anyhow::{Result, ensure};

use super::shards::{SHARDS, owner};
use crate::operator::{Event, Kind};

/// A promise that was broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// An informer saw an object of another shard.
    ForeignObject,
    /// An informer was told of a deletion that had not happened.
    FalseDeletion,
    /// One write took effect twice.
    AppliedTwice,
    /// A write that succeeded has left no trace.
    LostWrite,
    /// In the end, a cache differs from the apiserver's objects of its shard.
    WrongCache,
}

/// The counts and findings so far.
#[derive(Default)]
pub struct Audit {
    /// The writes that succeeded, by the pod that made them.
    pub(super) writes: [usize; SHARDS],
    pub(super) latest_written: u64,
    pub(super) latest_seen: [u64; SHARDS],
    failed_writes: usize,
    changes_seen: usize,
    lists: usize,
    /// The writes that succeeded, by object, until a writer sets out to delete it.
    acknowledged: HashMap<String, Vec<String>>,
    /// The objects that a writer has set out to delete.
    doomed: HashSet<String>,
    /// The objects that an informer has been told are gone.
    gone: HashSet<String>,
    /// The object that each create made.
    created: HashMap<String, String>,
    caches: [BTreeMap<String, Event>; SHARDS],
    /// How often each was found, and the first case.
    violations: BTreeMap<Violation, (usize, String)>,
}

impl Audit {
    /// The kinds of violation that were found.
    pub fn violations(&self) -> Vec<Violation> {
        self.violations.keys().copied().collect()
    }

    /// Fails if there is any.
    pub fn verdict(&self) -> Result<()> {
        ensure!(self.violations.is_empty(), "{self}");
        Ok(())
    }

    pub(super) fn written(&mut self, shard: usize, event: Event) {
        match event.kind {
            Kind::Deleting => {
                self.acknowledged.remove(&event.object);
                self.doomed.insert(event.object);
            }
            Kind::WriteFailed => self.failed_writes += 1,
            Kind::Wrote => {
                self.writes[shard] += 1;
                self.latest_written = self.latest_written.max(event.version);
                if !self.doomed.contains(&event.object) {
                    self.acknowledged.entry(event.object.clone()).or_default().push(event.write.clone());
                    self.check_history(&event);
                    self.check_nothing_lost(&event);
                }
            }
            _ => {}
        }
    }

    pub(super) fn seen(&mut self, shard: usize, event: Event) {
        match event.kind {
            Kind::Add | Kind::Update | Kind::Delete | Kind::Cached => {}
            Kind::List | Kind::StreamingList => return self.lists += usize::from(event.status == 200),
            _ => return,
        }
        let object = &event.object;
        self.check_history(&event);
        if owner_of(object) != shard {
            self.found(Violation::ForeignObject, format!("shard {shard} saw {object}"));
        } else {
            self.latest_seen[shard] = self.latest_seen[shard].max(event.version);
            let is_false = match event.kind {
                Kind::Delete => self.gone.insert(object.clone()) && !self.doomed.contains(object),
                _ => self.gone.contains(object),
            };
            if is_false {
                self.found(Violation::FalseDeletion, format!("shard {shard} lost {object} while it existed"));
            }
        }
        if event.kind == Kind::Cached {
            self.caches[shard].insert(object.clone(), event);
        } else {
            self.changes_seen += 1;
        }
    }

    /// Takes the objects that the apiserver holds in the end.
    pub(super) fn close(&mut self, truth: &[Event]) {
        for stored in truth {
            self.check_history(stored);
            self.check_nothing_lost(stored);
            self.acknowledged.remove(&stored.object);
            if self.gone.contains(&stored.object) {
                self.found(Violation::FalseDeletion, format!("{} still exists", stored.object));
            }
        }
        for object in std::mem::take(&mut self.acknowledged).into_keys() {
            self.found(Violation::LostWrite, format!("{object} was created, and is gone"));
        }
        for shard in 0..SHARDS {
            let state = |it: &Event| (it.object.clone(), it.version, it.data.clone());
            let cached: BTreeSet<_> = self.caches[shard].values().map(state).collect();
            let stored = truth.iter().filter(|it| owner_of(&it.object) == shard).map(state).collect();
            for differing @ (object, version, _) in cached.symmetric_difference(&stored) {
                let place = if cached.contains(differing) { "the cache" } else { "the apiserver" };
                self.found(
                    Violation::WrongCache,
                    format!("shard {shard}: only {place} has {object}@{version}"),
                );
            }
        }
    }

    /// Each patch names the write before it. Unless one was applied twice, that leads past them all to the create.
    fn check_history(&mut self, Event { object, data, .. }: &Event) {
        let Some(first) = data.get("first") else { return };
        let made = self.created.entry(first.clone()).or_insert_with(|| object.clone()).clone();
        if made != *object {
            self.found(Violation::AppliedTwice, format!("the create {first} made {made} and {object}"));
        }
        let patches = data.keys().filter(|key| key.starts_with("before.")).count();
        let mut history =
            std::iter::successors(data.get("last"), |write| data.get(&format!("before.{write}")));
        if history.nth(patches) != Some(first) {
            self.found(Violation::AppliedTwice, format!("a patch of {object} is there twice: {data:?}"));
        }
    }

    fn check_nothing_lost(&mut self, Event { object, data, .. }: &Event) {
        let is_there = |write: &&String| {
            data.get("first") == Some(write) || data.contains_key(&format!("before.{write}"))
        };
        if let Some(write) = self.acknowledged.get(object).into_iter().flatten().find(|it| !is_there(it)) {
            self.found(Violation::LostWrite, format!("{object} lacks {write}"));
        }
    }

    fn found(&mut self, violation: Violation, case: String) {
        self.violations.entry(violation).or_insert((0, case)).0 += 1;
    }
}

fn owner_of(object: &str) -> usize {
    owner(object.split('/').next().unwrap_or_default())
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (writes, cached) = (self.writes.iter().sum::<usize>(), self.caches.each_ref().map(BTreeMap::len));
        write!(f, "{writes} writes succeeded and {} failed; ", self.failed_writes)?;
        write!(f, "the informers saw {} changes, {} deletions", self.changes_seen, self.gone.len())?;
        write!(f, " and {} lists", self.lists)?;
        if cached != [0; SHARDS] {
            write!(f, ", and ended with {cached:?} objects")?;
        }
        for (violation, (count, case)) in &self.violations {
            write!(f, "\n{violation:?}, {count} times. First: {case}")?;
        }
        Ok(())
    }
}

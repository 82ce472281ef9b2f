//! Checks what the informers saw against what the writers did, and against what the apiserver holds at the end.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use anyhow::{Result, ensure};

use super::shards::{SHARDS, owner};
use crate::operator::{ClientEvent, ClientEventKind};

/// A way in which informers or writes can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConsistencyViolation {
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

/// Follows the events of all writers and informers, and records each violation.
#[derive(Default)]
pub struct ConsistencyCheck {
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
    being_deleted: HashSet<String>,
    /// The objects that an informer has been told are gone.
    gone: HashSet<String>,
    /// The object that each create made.
    created: HashMap<String, String>,
    caches: [BTreeMap<String, ClientEvent>; SHARDS],
    /// How often each was found, and the first case.
    violations: BTreeMap<ConsistencyViolation, (usize, String)>,
}

impl ConsistencyCheck {
    /// The kinds of violation that were found.
    pub fn violations(&self) -> Vec<ConsistencyViolation> {
        self.violations.keys().copied().collect()
    }

    /// Fails if any violation was found.
    pub fn ensure_consistent(&self) -> Result<()> {
        ensure!(self.violations.is_empty(), "{self}");
        Ok(())
    }

    pub(super) fn written(&mut self, shard: usize, event: ClientEvent) {
        match event.kind {
            ClientEventKind::Deleting => {
                self.acknowledged.remove(&event.object);
                self.being_deleted.insert(event.object);
            }
            ClientEventKind::WriteFailed => self.failed_writes += 1,
            ClientEventKind::Wrote => {
                self.writes[shard] += 1;
                self.latest_written = self.latest_written.max(event.version);
                if !self.being_deleted.contains(&event.object) {
                    self.acknowledged.entry(event.object.clone()).or_default().push(event.write.clone());
                    self.check_history(&event);
                    self.check_nothing_lost(&event);
                }
            }
            _ => {}
        }
    }

    pub(super) fn seen(&mut self, shard: usize, event: ClientEvent) {
        match event.kind {
            ClientEventKind::Add
            | ClientEventKind::Update
            | ClientEventKind::Delete
            | ClientEventKind::Cached => {}
            ClientEventKind::List | ClientEventKind::StreamingList => {
                return self.lists += usize::from(event.status == 200);
            }
            _ => return,
        }
        let object = &event.object;
        self.check_history(&event);
        if owner_of(object) != shard {
            self.record_violation(ConsistencyViolation::ForeignObject, format!("shard {shard} saw {object}"));
        } else {
            self.latest_seen[shard] = self.latest_seen[shard].max(event.version);
            let is_false = match event.kind {
                ClientEventKind::Delete => {
                    self.gone.insert(object.clone()) && !self.being_deleted.contains(object)
                }
                _ => self.gone.contains(object),
            };
            if is_false {
                self.record_violation(
                    ConsistencyViolation::FalseDeletion,
                    format!("shard {shard} lost {object} while it existed"),
                );
            }
        }
        if event.kind == ClientEventKind::Cached {
            self.caches[shard].insert(object.clone(), event);
        } else {
            self.changes_seen += 1;
        }
    }

    /// Compares the writes and caches with the objects that the apiserver holds in the end.
    pub(super) fn compare_with_stored(&mut self, stored_objects: &[ClientEvent]) {
        for stored in stored_objects {
            self.check_history(stored);
            self.check_nothing_lost(stored);
            self.acknowledged.remove(&stored.object);
            if self.gone.contains(&stored.object) {
                self.record_violation(
                    ConsistencyViolation::FalseDeletion,
                    format!("{} still exists", stored.object),
                );
            }
        }
        for object in std::mem::take(&mut self.acknowledged).into_keys() {
            self.record_violation(
                ConsistencyViolation::LostWrite,
                format!("{object} was created, and is gone"),
            );
        }
        for shard in 0..SHARDS {
            let state = |it: &ClientEvent| (it.object.clone(), it.version, it.data.clone());
            let cached: BTreeSet<_> = self.caches[shard].values().map(state).collect();
            let stored =
                stored_objects.iter().filter(|it| owner_of(&it.object) == shard).map(state).collect();
            for differing @ (object, version, _) in cached.symmetric_difference(&stored) {
                let place = if cached.contains(differing) { "the cache" } else { "the apiserver" };
                self.record_violation(
                    ConsistencyViolation::WrongCache,
                    format!("shard {shard}: only {place} has {object}@{version}"),
                );
            }
        }
    }

    /// Each patch names the write before it. Unless one was applied twice, that leads past them all to the create.
    fn check_history(&mut self, ClientEvent { object, data, .. }: &ClientEvent) {
        let Some(first) = data.get("first") else { return };
        let made = self.created.entry(first.clone()).or_insert_with(|| object.clone()).clone();
        if made != *object {
            self.record_violation(
                ConsistencyViolation::AppliedTwice,
                format!("the create {first} made {made} and {object}"),
            );
        }
        let patches = data.keys().filter(|key| key.starts_with("before.")).count();
        let mut history =
            std::iter::successors(data.get("last"), |write| data.get(&format!("before.{write}")));
        if history.nth(patches) != Some(first) {
            self.record_violation(
                ConsistencyViolation::AppliedTwice,
                format!("a patch of {object} is there twice: {data:?}"),
            );
        }
    }

    fn check_nothing_lost(&mut self, ClientEvent { object, data, .. }: &ClientEvent) {
        let is_there = |write: &&String| {
            data.get("first") == Some(write) || data.contains_key(&format!("before.{write}"))
        };
        if let Some(write) = self.acknowledged.get(object).into_iter().flatten().find(|it| !is_there(it)) {
            self.record_violation(ConsistencyViolation::LostWrite, format!("{object} lacks {write}"));
        }
    }

    fn record_violation(&mut self, violation: ConsistencyViolation, case: String) {
        self.violations.entry(violation).or_insert((0, case)).0 += 1;
    }
}

fn owner_of(object: &str) -> usize {
    owner(object.split('/').next().unwrap_or_default())
}

impl fmt::Display for ConsistencyCheck {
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

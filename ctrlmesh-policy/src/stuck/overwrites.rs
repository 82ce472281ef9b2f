//! Notices that the operator keeps undoing what another writer does to an object.
//!
//! Several shards can write one object without conflict: each its own key, or all the same content. So what counts is a
//! write that changes back a field which someone else has changed since this pod's last write. To see that takes a dry
//! run and a get, so only a sample of the writes to objects that are written repeatedly is looked at.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use ctrlmesh_wire::request::{RequestInfo, Verb};
use serde_json::Value;

use super::finding::{StuckReason, StuckWork, describe, object_of};

/// This many overwrites are reported, unless more than [`MAX_GAP`] lies between two of them.
const MIN_OVERWRITES: u32 = 3;
const MAX_GAP: Duration = Duration::from_secs(900);
/// The time between two samples of an object doubles, from the first of these to the second, while they show nothing.
const SAMPLE_INTERVALS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(120)];
const MAX_OBJECTS: usize = 64;
/// An object with more fields is not looked at.
const MAX_FIELDS: usize = 8192;
/// The apiserver changes these itself, on every write.
const BOOKKEEPING: [&str; 3] = ["generation", "managedFields", "resourceVersion"];

/// An object as it is stored, and as a dry run says that a write would leave it.
#[derive(Debug)]
pub struct WritePreview {
    stored: Value,
    result: Value,
}

impl WritePreview {
    /// Reads the replies, in JSON, to a get and to a dry run. `None` if they are not about one version of one object.
    pub fn new(stored: &[u8], result: &[u8]) -> Option<Self> {
        let mut version = None;
        let mut read = |body| {
            let mut object: Value = serde_json::from_slice(body).ok()?;
            let metadata = object.get_mut("metadata")?.as_object_mut()?;
            let own = metadata.get("resourceVersion")?.clone();
            metadata.retain(|key, _| !BOOKKEEPING.contains(&key.as_str()));
            (*version.get_or_insert(own.clone()) == own).then_some(object)
        };
        Some(Self { stored: read(stored)?, result: read(result)? })
    }

    /// Whether the write would leave the object as it is.
    pub fn changes_nothing(&self) -> bool {
        self.stored == self.result
    }
}

/// A digest of each field's path together with its value. Each element of a list counts as one field.
type FieldDigests = HashSet<u64>;

fn fields(object: &Value) -> Option<FieldDigests> {
    let (mut fields, mut pending) = (FieldDigests::new(), vec![(DefaultHasher::new(), object)]);
    while let Some((path, value)) = pending.pop() {
        let extended = |part: &str| {
            let mut path = path.clone();
            part.hash(&mut path);
            path
        };
        match value {
            Value::Object(map) => pending.extend(map.iter().map(|(key, value)| (extended(key), value))),
            Value::Array(list) => fields.extend(list.iter().map(|it| extended(&it.to_string()).finish())),
            scalar => fields.extend([extended(&scalar.to_string()).finish()]),
        }
    }
    (fields.len() <= MAX_FIELDS).then_some(fields)
}

/// The objects that the pod has written lately, and that other shards may write too.
#[derive(Debug, Default)]
pub struct OverwriteTracker(HashMap<RequestInfo, WriteHistory>);

/// The pod's recent writes to one object.
#[derive(Debug)]
struct WriteHistory {
    verb: Verb,
    written: Instant,
    /// What the last write left, if that was the first half of a sample.
    left: Option<FieldDigests>,
    next_sample: Instant,
    interval: Duration,
    overwrites: u32,
    overwritten: Instant,
    /// The time between the last two overwrites.
    gap: Duration,
}

impl OverwriteTracker {
    /// Whether to get a [`WritePreview`] of `write` before it is sent.
    pub fn wants_preview(&self, write: &RequestInfo, now: Instant) -> bool {
        matches!(write.verb, Verb::Update | Verb::Patch)
            && self.0.get(&object_of(write)).is_some_and(|it| it.left.is_some() || now >= it.next_sample)
    }

    /// Notes that the apiserver has applied `write`.
    pub fn record(&mut self, write: &RequestInfo, preview: Option<&WritePreview>, now: Instant) {
        let object = object_of(write);
        if let Some(history) = self.0.get_mut(&object) {
            return history.record(write.verb, preview, now);
        }
        if self.0.len() >= MAX_OBJECTS {
            let least = self.0.iter().min_by_key(|(_, it)| (it.is_contested(now), it.written));
            least.map(|(object, _)| object.clone()).and_then(|object| self.0.remove(&object));
        }
        let history = WriteHistory {
            verb: write.verb,
            written: now,
            left: None,
            next_sample: now,
            interval: SAMPLE_INTERVALS[0],
            overwrites: 0,
            overwritten: now,
            gap: Duration::ZERO,
        };
        self.0.insert(object, history);
    }

    pub(super) fn stuck(&self, now: Instant) -> Vec<StuckWork> {
        let contested = self.0.iter().filter(|(_, history)| history.is_contested(now)).map(|(object, _)| {
            let problem = format!("each keeps overwriting the others' changes to {}", describe(object));
            let advice = format!(
                "Each shard writes what its own part of the cluster calls for. If the object is made from many \
                 namespaces, take the resources that it is made from out of the limits. If it should have one \
                 writer, name {} in a limit and leave them out of spec.shared. If neither can be done, do not shard \
                 this operator",
                object.resource
            );
            StuckReason::Overwritten.of(object, problem, advice)
        });
        contested.collect()
    }
}

impl WriteHistory {
    fn record(&mut self, verb: Verb, preview: Option<&WritePreview>, now: Instant) {
        let sample = preview.and_then(|it| fields(&it.stored).zip(fields(&it.result)));
        // To create or delete an object twice in a row, someone else must have undone the first.
        let mut is_overwrite = matches!(verb, Verb::Create | Verb::Delete) && verb == self.verb;
        match (self.left.take(), sample) {
            (Some(left), Some((stored, result))) => {
                is_overwrite = stored.difference(&left).any(|added| !result.contains(added))
                    || left.difference(&stored).any(|removed| result.contains(removed));
                let [least, most] = SAMPLE_INTERVALS;
                self.interval = if is_overwrite { least } else { most.min(2 * self.interval) };
                self.next_sample = now + self.interval;
                // Until there are enough overwrites to report, every write is looked at.
                self.left = (is_overwrite && self.overwrites < MIN_OVERWRITES).then_some(result);
            }
            (None, Some((_, result))) => self.left = Some(result),
            // The caller may lack the right to get the object, so asking for each write would be a waste.
            (left, None) if left.is_some() || now >= self.next_sample => {
                self.next_sample = now + self.interval
            }
            (_, None) => {}
        }
        if is_overwrite {
            self.gap = now.saturating_duration_since(self.overwritten);
            self.overwrites = if self.gap > MAX_GAP { 1 } else { self.overwrites.saturating_add(1) };
            self.overwritten = now;
        }
        (self.verb, self.written) = (verb, now);
    }

    fn is_contested(&self, now: Instant) -> bool {
        self.overwrites >= MIN_OVERWRITES
            && now.saturating_duration_since(self.overwritten) <= 2 * self.gap + Duration::from_secs(60)
    }
}

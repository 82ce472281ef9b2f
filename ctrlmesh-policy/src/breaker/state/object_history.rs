//! What the operator has lately created, and what it has already paid to remove.
//!
//! Forgetting any of it can only make a request cost more. So it is bounded by dropping the oldest entries, and it is
//! stored as a journal of JSON lines, of which an unreadable one is skipped.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use ctrlmesh_wire::cluster::ClusterId;
use ctrlmesh_wire::request::RequestInfo;
use serde::{Deserialize, Serialize};

use crate::breaker::cost::{ObjectRemoval, PrepaidPods, StoredObject, UidDigest};
use crate::breaker::time::EpochTime;

/// How many created objects are remembered, how many that were paid for, and how many whose removal is in doubt.
pub const REMEMBERED_OBJECTS: usize = 8192;
/// How many shrinking workloads are remembered.
const REMEMBERED_WORKLOADS: usize = 512;
/// For how long a payment is remembered.
const PAID_FOR: Duration = Duration::from_secs(3600);

/// The objects that the operator lately created or was charged for, and can therefore delete for free.
#[derive(Debug, Default)]
pub struct ObjectHistory {
    created: UidTimestamps,
    paid: UidTimestamps,
    /// The objects charged for a write whose outcome is unknown. Unlike those in `paid`, they may live on and gain
    /// dependents.
    in_doubt: UidTimestamps,
    prepaid: VecDeque<PrepaidPods>,
    /// The journal lines that [`Self::take_history_entries`] has yet to return.
    unsaved: Vec<u8>,
}

/// One line of the history file. The variants' names are stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum HistoryEntry {
    Created(UidDigest, EpochTime),
    Paid(UidDigest, EpochTime),
    InDoubt(UidDigest, EpochTime),
    /// Replaces any earlier entry for the same workload.
    Prepaid(PrepaidPods),
}

/// When something happened to each of the latest [`REMEMBERED_OBJECTS`] objects.
#[derive(Debug, Default)]
struct UidTimestamps {
    at: HashMap<UidDigest, EpochTime>,
    order: VecDeque<UidDigest>,
}

impl UidTimestamps {
    fn insert(&mut self, uid: UidDigest, at: EpochTime) {
        if !self.at.contains_key(&uid) {
            if self.order.len() >= REMEMBERED_OBJECTS
                && let Some(oldest) = self.order.pop_front()
            {
                self.at.remove(&oldest);
            }
            self.order.push_back(uid);
        }
        self.at.insert(uid, at);
    }

    fn age(&self, uid: UidDigest, now: EpochTime) -> Option<Duration> {
        now.checked_sub(*self.at.get(&uid)?)
    }

    fn iter(&self) -> impl Iterator<Item = (UidDigest, EpochTime)> {
        self.order.iter().filter_map(|uid| Some((*uid, *self.at.get(uid)?)))
    }
}

impl ObjectHistory {
    /// Reads a journal.
    pub fn decode(history_entries: &[u8]) -> Self {
        let mut history = Self::default();
        let entries =
            history_entries.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        entries.for_each(|entry| history.apply(entry));
        history
    }

    /// Writes a compact journal of all that is remembered.
    pub fn encode(&self) -> Vec<u8> {
        let created = self.created.iter().map(|(uid, at)| HistoryEntry::Created(uid, at));
        let paid = self.paid.iter().map(|(uid, at)| HistoryEntry::Paid(uid, at));
        let in_doubt = self.in_doubt.iter().map(|(uid, at)| HistoryEntry::InDoubt(uid, at));
        let prepaid = self.prepaid.iter().cloned().map(HistoryEntry::Prepaid);
        created.chain(paid).chain(in_doubt).chain(prepaid).flat_map(|entry| line(&entry)).collect()
    }

    /// The lines to append to the journal since this was last called.
    pub fn take_history_entries(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unsaved)
    }

    /// Describes the removal of `object`, one of those that `request` is about, including whether it is free.
    pub fn removal(&self, request: &RequestInfo, object: &StoredObject, now: EpochTime) -> ObjectRemoval {
        let (metadata, uid) = (&object.metadata, object.uid());
        let mut request = RequestInfo { name: metadata.name.clone(), ..request.clone() };
        if !metadata.namespace.is_empty() {
            request.namespace.clone_from(&metadata.namespace);
        }
        ObjectRemoval {
            is_free: object.is_terminating()
                || (request.is("", "pods") && object.has_finished())
                || uid.is_some_and(|uid| self.is_charged(uid, now)),
            age: uid.and_then(|uid| self.created.age(uid, now)),
            labels: Some(metadata.labels.clone()),
            uid,
            ..ObjectRemoval::unknown(request)
        }
    }

    /// The advance payments that may cover `pod` in `cluster`.
    pub fn prepaid_for(&self, cluster: &ClusterId, pod: &StoredObject, now: EpochTime) -> Vec<PrepaidPods> {
        let is_valid = |it: &&PrepaidPods| now.saturating_sub(it.at) < PAID_FOR && it.may_cover(cluster, pod);
        self.prepaid.iter().filter(is_valid).cloned().collect()
    }

    /// Spends one of the payments for `workload` on `pod`. Returns false if none is left.
    pub fn spend_prepaid(&mut self, workload: UidDigest, pod: UidDigest, now: EpochTime) -> bool {
        if self.is_paid(pod, now) {
            return true;
        }
        let Some(prepaid) = self.prepaid_of(workload) else { return false };
        self.record(HistoryEntry::Prepaid(PrepaidPods { left: prepaid.left.saturating_sub(1), ..prepaid }));
        self.record(HistoryEntry::Paid(pod, now));
        true
    }

    /// Drops the payments for `workload`, whose surplus pods Kubernetes has removed by itself.
    pub fn drop_prepaid(&mut self, workload: UidDigest) {
        if let Some(prepaid) = self.prepaid_of(workload) {
            self.record(HistoryEntry::Prepaid(PrepaidPods { left: 0, ..prepaid }));
        }
    }

    /// Whether the removal of `uid` has been paid for.
    pub fn is_paid(&self, uid: UidDigest, now: EpochTime) -> bool {
        self.paid.age(uid, now).is_some_and(|age| age < PAID_FOR)
    }

    /// Whether `uid` itself has cost a token, even if the outcome of the write that was to remove it is unknown.
    pub(super) fn is_charged(&self, uid: UidDigest, now: EpochTime) -> bool {
        self.is_paid(uid, now) || self.in_doubt.age(uid, now).is_some_and(|age| age < PAID_FOR)
    }

    pub(super) fn note_in_doubt(&mut self, uid: UidDigest, now: EpochTime) {
        if !self.is_charged(uid, now) {
            self.record(HistoryEntry::InDoubt(uid, now));
        }
    }

    pub(super) fn age(&self, uid: UidDigest, now: EpochTime) -> Option<Duration> {
        self.created.age(uid, now)
    }

    pub(super) fn note_created(&mut self, uid: UidDigest, now: EpochTime) {
        self.record(HistoryEntry::Created(uid, now));
    }

    pub(super) fn note_paid(&mut self, uid: UidDigest, now: EpochTime) {
        if !self.is_paid(uid, now) {
            self.record(HistoryEntry::Paid(uid, now));
        }
    }

    pub(super) fn note_prepaid(&mut self, prepaid: PrepaidPods, now: EpochTime) {
        let earlier = self.prepaid_of(prepaid.workload).filter(|it| now.saturating_sub(it.at) < PAID_FOR);
        let mut prepaid = prepaid;
        (prepaid.left, prepaid.at) = (prepaid.left.saturating_add(earlier.map_or(0, |it| it.left)), now);
        self.record(HistoryEntry::Prepaid(prepaid));
    }

    fn prepaid_of(&self, workload: UidDigest) -> Option<PrepaidPods> {
        self.prepaid.iter().find(|it| it.workload == workload).cloned()
    }

    fn record(&mut self, entry: HistoryEntry) {
        self.unsaved.extend(line(&entry));
        self.apply(entry);
    }

    fn apply(&mut self, entry: HistoryEntry) {
        match entry {
            HistoryEntry::Created(uid, at) => self.created.insert(uid, at),
            HistoryEntry::Paid(uid, at) => self.paid.insert(uid, at),
            HistoryEntry::InDoubt(uid, at) => self.in_doubt.insert(uid, at),
            HistoryEntry::Prepaid(prepaid) => {
                self.prepaid.retain(|it| it.workload != prepaid.workload);
                if self.prepaid.len() >= REMEMBERED_WORKLOADS {
                    self.prepaid.pop_front();
                }
                self.prepaid.extend(Some(prepaid).filter(|it| it.left > 0));
            }
        }
    }
}

fn line(entry: &HistoryEntry) -> Vec<u8> {
    let mut line = serde_json::to_vec(entry).unwrap_or_default();
    line.push(b'\n');
    line
}

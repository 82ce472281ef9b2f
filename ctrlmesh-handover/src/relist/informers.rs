//! Which informers the operator has, as far as its requests show.
//!
//! An informer has no name, and is not always watching. So each watch counts as one informer, keyed by what it asks
//! for. When the watch ends, the informer stays in the table as idle, and the next watch with the same key is taken to
//! be from it.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use ctrlmesh_wire::cluster::ClusterId;
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb};
use fnv::FnvHasher;
use serde::{Deserialize, Serialize};

/// How long an informer may be silent before it counts as gone. client-go backs off for up to a minute.
pub const INFORMER_TIMEOUT: Duration = Duration::from_secs(65);
/// A caller that has listed this often without watching is polling, so its lists no longer keep an idle informer alive.
const MAX_LISTS: u8 = 5;
/// The limit on idle informers that need no relist. Only a flood of one-off watches comes near it.
const MAX_IDLE: usize = 4096;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// What the lists and watches of one informer have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InformerKey(u64);

impl InformerKey {
    /// The key of a list or watch, whose `query` is still as the caller sent it.
    pub fn of(request: &RequestInfo, query: &QueryString<'_>) -> Self {
        let selectors = ["labelSelector", "fieldSelector"].map(|key| query.first(key).unwrap_or_default());
        let RequestInfo { group, resource, namespace, name, .. } = request;
        let mut hasher = FnvHasher::default();
        let parts: [&str; 6] = [group, resource, namespace, name, &selectors[0], &selectors[1]];
        for part in parts {
            hasher.write(part.as_bytes());
            hasher.write_u8(0xff);
        }
        hasher.write(request.cluster.stored().as_bytes());
        Self(hasher.finish())
    }

    fn watch_ids(self) -> RangeInclusive<WatchId> {
        WatchId(self, 0)..=WatchId(self, u64::MAX)
    }
}

/// Identifies one open watch in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchId(InformerKey, u64);

/// The collection that an informer follows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchedCollection {
    group: Box<str>,
    resource: Box<str>,
    namespace: Box<str>,
    name: Box<str>,
    #[serde(default, skip_serializing_if = "ClusterId::is_home")]
    cluster: ClusterId,
}

impl WatchedCollection {
    pub fn of(request: &RequestInfo) -> Self {
        let RequestInfo { group, resource, namespace, name, .. } = request;
        let [group, resource, namespace, name] = [group, resource, namespace, name].map(|it| it[..].into());
        Self { group, resource, namespace, name, cluster: request.cluster.clone() }
    }

    pub fn request(&self) -> RequestInfo {
        RequestInfo {
            group: self.group.to_string(),
            resource: self.resource.to_string(),
            namespace: self.namespace.to_string(),
            name: self.name.to_string(),
            cluster: self.cluster.clone(),
            ..RequestInfo::to(Verb::Watch)
        }
    }
}

/// One informer of the operator.
pub struct Informer {
    pub collection: WatchedCollection,
    /// Whether the informer has yet to relist.
    pub needs_relist: bool,
}

/// An informer that is between two watches.
struct IdleInformer {
    informer: Informer,
    last_seen: Instant,
    /// How many lists have succeeded since its watch ended.
    lists: u8,
}

/// How a list or watch request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadOutcome {
    /// The request was for the first page of a list, and succeeded.
    Listed,
    /// The request was for a later page, or it failed.
    Otherwise,
    /// The request was a watch, and the apiserver accepted it.
    WatchStarted,
}

/// The operator's informers, watching or idle. `H` is a handle that ends a watch.
pub struct InformerTable<H> {
    /// Each open watch, with the time at which it began.
    watching: BTreeMap<WatchId, (Informer, H, Instant)>,
    idle: BTreeMap<WatchId, IdleInformer>,
    /// How many reads of each key are under way. An informer is not forgotten during one, however long it takes.
    reading: BTreeMap<InformerKey, usize>,
    last_id: u64,
    swept: Instant,
}

impl<H> InformerTable<H> {
    pub fn new(now: Instant) -> Self {
        let (watching, idle, reading) = Default::default();
        Self { watching, idle, reading, last_id: 0, swept: now }
    }

    /// Adds a watch. It takes the place of an idle informer with the same key, if there is one.
    pub fn add_watch(&mut self, key: InformerKey, informer: Informer, handle: H, now: Instant) -> WatchId {
        // Of several informers with one key, an up-to-date watch is from the one that has just listed, or else from one
        // that needed no relist.
        let fit = |it: &IdleInformer| match informer.needs_relist {
            true => (it.informer.needs_relist, it.lists == 0),
            false => (it.lists > 0, !it.informer.needs_relist),
        };
        let own = self.idle.range(key.watch_ids()).max_by_key(|(_, it)| fit(it)).map(|(id, _)| *id);
        own.and_then(|id| self.idle.remove(&id));
        let id = self.next_id(key);
        self.watching.insert(id, (informer, handle, now));
        id
    }

    /// Adds, as idle, an informer that an earlier agent process knew.
    pub fn add_idle(&mut self, key: InformerKey, informer: Informer, now: Instant) {
        let id = self.next_id(key);
        self.idle.insert(id, IdleInformer { informer, last_seen: now, lists: 0 });
    }

    /// Makes the informer of a watch that has ended idle.
    pub fn end_watch(&mut self, id: WatchId, now: Instant) {
        if let Some((informer, ..)) = self.watching.remove(&id)
            && (informer.needs_relist || self.idle.len() < MAX_IDLE)
        {
            self.idle.insert(id, IdleInformer { informer, last_seen: now, lists: 0 });
        }
    }

    /// Makes idle each informer for which `needs_relist` gives `Some`, and returns the handles of their watches.
    pub fn end_watches(&mut self, needs_relist: impl Fn(&Informer) -> Option<bool>, now: Instant) -> Vec<H> {
        let mut handles = Vec::new();
        for (id, (informer, handle, _)) in
            self.watching.extract_if(.., |_, (informer, ..)| needs_relist(informer).is_some())
        {
            self.idle.insert(id, IdleInformer { informer, last_seen: now, lists: 0 });
            handles.push(handle);
        }
        for idle in self.idle.values_mut() {
            if let Some(needs_relist) = needs_relist(&idle.informer) {
                (idle.informer.needs_relist, idle.lists) = (needs_relist, 0);
            }
        }
        handles
    }

    /// Notes that the informer of an open watch has relisted.
    pub fn mark_relisted(&mut self, id: WatchId) {
        if let Some((informer, ..)) = self.watching.get_mut(&id) {
            informer.needs_relist = false;
        }
    }

    /// For how long a watch has been open.
    pub fn age(&self, id: WatchId, now: Instant) -> Duration {
        self.watching.get(&id).map_or(Duration::ZERO, |(.., began)| now.saturating_duration_since(*began))
    }

    /// Whether the read may be that of an informer between two watches. If so, [`Self::end_read`] must follow.
    pub fn begin_read(&mut self, key: InformerKey) -> bool {
        let is_expected = self.idle.range(key.watch_ids()).next().is_some();
        if is_expected {
            *self.reading.entry(key).or_default() += 1;
        }
        is_expected
    }

    /// Notes the end of a read, which shows that an idle informer with this key is still there.
    pub fn end_read(&mut self, key: InformerKey, ended: ReadOutcome, now: Instant) {
        if let Some(others) = self.reading.remove(&key).map(|count| count - 1).filter(|others| *others > 0) {
            self.reading.insert(key, others);
        }
        let candidates = self.idle.range_mut(key.watch_ids()).map(|(_, idle)| idle);
        let quietest = candidates.filter(|it| it.lists < MAX_LISTS).min_by_key(|it| it.last_seen);
        if let Some(idle) = quietest.filter(|_| ended != ReadOutcome::WatchStarted) {
            idle.last_seen = now;
            idle.lists += u8::from(ended == ReadOutcome::Listed);
        }
    }

    /// Whether every informer that a watch of `key` could be from needs a relist, and has not listed.
    pub fn is_known_to_be_stale(&self, key: InformerKey) -> bool {
        let mut candidates = self.idle.range(key.watch_ids()).peekable();
        candidates.peek().is_some() && candidates.all(|(_, it)| it.informer.needs_relist && it.lists == 0)
    }

    /// Treats the informers of `key` as having listed.
    pub fn mark_listed(&mut self, key: InformerKey) {
        self.idle.range_mut(key.watch_ids()).for_each(|(_, idle)| idle.lists = idle.lists.max(1));
    }

    pub fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    /// The informers that have yet to relist.
    pub fn pending_relists(&self) -> impl Iterator<Item = (InformerKey, &WatchedCollection)> {
        let watching = self.watching.iter().map(|(id, (informer, ..))| (id, informer));
        let all = self.idle.iter().map(|(id, it)| (id, &it.informer)).chain(watching);
        all.filter(|(_, informer)| informer.needs_relist).map(|(id, informer)| (id.0, &informer.collection))
    }

    /// Forgets the informers that have gone.
    pub fn sweep(&mut self, now: Instant) {
        if now.saturating_duration_since(self.swept) >= SWEEP_INTERVAL {
            self.swept = now;
            self.idle.retain(|WatchId(key, _), idle| {
                now < idle.last_seen + INFORMER_TIMEOUT
                    || (idle.lists < MAX_LISTS && self.reading.contains_key(key))
            });
        }
    }

    fn next_id(&mut self, key: InformerKey) -> WatchId {
        self.last_id += 1;
        WatchId(key, self.last_id)
    }
}

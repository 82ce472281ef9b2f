//! Makes a running operator's informers relist when its shard changes: `handover: Live`.
//!
//! An informer rebuilds its cache when it is told that its `resourceVersion` has expired. So the agent ends the watches
//! that the change affects, answers 410 to any read that resumes from a version before the change, and serves relists
//! with consistent reads. Until the last informer has relisted, the operator knows a gained namespace only in part, and
//! might take a child for an orphan. So its writes there are refused.

mod change;
mod informers;
mod initial;
mod min_versions;
mod read;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ctrlmesh_policy::shard::{HeldShard, Shard};
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb};
use serde::{Deserialize, Serialize};

use self::change::{FormerShard, RelistPhase, ShardChange, can_show_gains, differ};
use self::informers::{Informer, InformerTable, WatchedCollection};
use self::min_versions::MinResourceVersions;
use self::read::ReadStart;

pub use self::informers::{INFORMER_TIMEOUT, InformerKey, ReadOutcome, WatchId};
pub use self::initial::InitialEventsScanner;
pub use self::read::{ResourceVersion, make_consistent};

/// How long writes still wait after the last relist. An informer starts its watch when it has queued what it listed, a
/// moment before its cache shows it all.
const CACHE_SYNC_DELAY: Duration = Duration::from_millis(200);
/// The longest that they wait after a streaming list.
const MAX_CACHE_SYNC_DELAY: Duration = Duration::from_secs(5);
/// For how long versions from before a handover are expired, once every known informer has relisted.
const EXPIRY_PERIOD: Duration = Duration::from_secs(3600);
/// What [`RelistTracker::awaited`] names while it waits for informers that only an earlier agent process has seen.
pub const UNKNOWN: &str = "any resource whose informer the restarted agent has yet to hear from";
const VERSION: u32 = 1;

/// What the agent does with a list or watch after a handover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RelistDecision {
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
pub struct RelistTracker<H> {
    namespace: String,
    informers: InformerTable<H>,
    /// Until when there may be an informer that only an earlier process has seen.
    unknown_informers_until: Instant,
    change: Option<ShardChange>,
    is_unsaved: bool,
}

/// The stored form of a [`RelistTracker`], which a restarted agent resumes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredRelistState {
    version: u32,
    /// The former shards, each with whether writes still wait for the informers to relist.
    from: Vec<(HeldShard, bool)>,
    to: HeldShard,
    /// The oldest version of each resource that is not expired.
    #[serde(rename = "floors")]
    min_resource_versions: MinResourceVersions,
    /// The informers that must still relist. `None` if there may be unknown ones too.
    #[serde(rename = "debtors")]
    pending_relists: Option<Vec<(InformerKey, WatchedCollection)>>,
}

impl StoredRelistState {
    /// Reads the stored form, which is JSON. `None` if it is damaged, or of a later format.
    pub fn decode(stored: &[u8]) -> Option<Self> {
        serde_json::from_slice(stored).ok().filter(|record: &Self| record.version <= VERSION)
    }
}

impl<H> RelistTracker<H> {
    /// A tracker for a pod of `namespace`. `is_running` says that an earlier agent process has served its operator.
    pub fn new(namespace: &str, is_running: bool, now: Instant) -> Self {
        Self {
            namespace: namespace.to_owned(),
            informers: InformerTable::new(now),
            unknown_informers_until: if is_running { now + INFORMER_TIMEOUT } else { now },
            change: None,
            is_unsaved: false,
        }
    }

    /// Resumes from what an earlier agent process has stored.
    pub fn resume(&mut self, record: StoredRelistState, now: Instant) {
        let StoredRelistState { from, to, min_resource_versions, pending_relists, .. } = record;
        let phase = match from.iter().any(|(_, is_awaited)| *is_awaited) {
            true => RelistPhase::Relisting {
                has_unknown_informers: pending_relists.is_none(),
                caches_synced_at: None,
            },
            false => RelistPhase::Done,
        };
        for (key, collection) in pending_relists.into_iter().flatten() {
            self.informers.add_idle(key, Informer { collection, needs_relist: true }, now);
        }
        let former = |(held, is_awaited): (HeldShard, bool)| {
            Some(FormerShard {
                shard: held.shard(&self.namespace)?,
                held,
                relisted_at: (!is_awaited).then_some(now),
            })
        };
        let from = from.into_iter().filter_map(former).collect();
        self.change = to.shard(&self.namespace).map(|shard| ShardChange {
            from,
            to: (to, shard),
            min_resource_versions,
            phase,
        });
    }

    /// Notes that the pod's shard changes now, and gives the handles of the watches that must end.
    pub fn switch(&mut self, from: &HeldShard, to: &HeldShard, now: Instant) -> Vec<H> {
        let Some((before, after)) = from.shard(&self.namespace).zip(to.shard(&self.namespace)) else {
            return Vec::new();
        };
        self.advance(now);
        let needs_relist = |informer: &Informer| {
            let request = informer.collection.request();
            differ(&before, &after, &request).then(|| can_show_gains(&after, &request))
        };
        let ended = self.informers.end_watches(needs_relist, now);

        let mut formers = self.change.take().map(|change| change.from).unwrap_or_default();
        formers.retain(|former| former.held != *from);
        formers.push(FormerShard { held: from.clone(), shard: before, relisted_at: None });
        let phase = RelistPhase::Relisting {
            has_unknown_informers: now < self.unknown_informers_until,
            caches_synced_at: None,
        };
        self.change = Some(ShardChange {
            from: formers,
            to: (to.clone(), after),
            min_resource_versions: MinResourceVersions::default(),
            phase,
        });
        self.is_unsaved = true;
        ended
    }

    /// Applies the timeouts that have passed by `now`. Call it before asking anything.
    pub fn advance(&mut self, now: Instant) {
        self.informers.sweep(now);
        let Some(change) = &mut self.change else { return };
        match change.phase {
            RelistPhase::Relisting { has_unknown_informers, caches_synced_at } => {
                let waits = (has_unknown_informers && now < self.unknown_informers_until)
                    || caches_synced_at.is_some_and(|at| now < at);
                if !waits && self.informers.pending_relists().next().is_none() {
                    change
                        .from
                        .iter_mut()
                        .for_each(|former| former.relisted_at = former.relisted_at.or(Some(now)));
                    (change.phase, self.is_unsaved) = (RelistPhase::Done, true);
                }
            }
            RelistPhase::Done => {
                change.from.retain(|former| {
                    former.relisted_at.is_none_or(|relisted_at| now < relisted_at + EXPIRY_PERIOD)
                });
                if change.from.is_empty() {
                    (self.change, self.is_unsaved) = (None, true);
                }
            }
        }
    }

    /// Whether lists matter at present. If not, the tracker need not be told of them.
    pub fn tracks_lists(&self) -> bool {
        self.change.is_some() || self.informers.has_idle()
    }

    /// Whether informers are still relisting, so that some writes may have to be refused.
    pub fn is_relisting(&self) -> bool {
        self.change.as_ref().is_some_and(|change| matches!(change.phase, RelistPhase::Relisting { .. }))
    }

    /// Whether a list or watch could have shown other objects before a handover.
    pub fn affects(&self, request: &RequestInfo) -> bool {
        let differs =
            |change: &ShardChange| change.from.iter().any(|it| differ(&it.shard, &change.to.1, request));
        self.change.as_ref().is_some_and(differs)
    }

    /// Decides on a list or watch.
    pub fn decide(
        &mut self,
        key: InformerKey,
        request: &RequestInfo,
        query: &QueryString<'_>,
    ) -> RelistDecision {
        let is_affected = self.affects(request);
        let Some(change) = self.change.as_mut().filter(|_| is_affected) else { return RelistDecision::Pass };
        let version = match ReadStart::of(request, query) {
            ReadStart::At(version) => version,
            start => return RelistDecision::Relist { is_streaming: start == ReadStart::Streaming },
        };
        match change.min_resource_versions.compare(request, version) {
            Ordering::Less => RelistDecision::Expire,
            Ordering::Equal if self.informers.is_known_to_be_stale(key) && request.verb == Verb::Watch => {
                // Only once: a caller that lists by other selectors than it watches would never get past this.
                self.informers.mark_listed(key);
                RelistDecision::Expire
            }
            Ordering::Equal | Ordering::Greater => RelistDecision::Pass,
        }
    }

    /// Whether the resource's present version must be read and [recorded](Self::record_min_resource_version) before a
    /// relist.
    pub fn needs_min_resource_version(&self, request: &RequestInfo) -> bool {
        self.change.as_ref().is_some_and(|change| change.min_resource_versions.needs_read(request))
    }

    /// Takes the version of a consistent read that was sent after the last [`Self::switch`].
    pub fn record_min_resource_version(&mut self, request: &RequestInfo, version: ResourceVersion) {
        self.is_unsaved |=
            self.change.as_mut().is_some_and(|change| change.min_resource_versions.record(request, version));
    }

    /// Notes that a list or watch has come in. If it returns true, [`Self::end_read`] must follow.
    pub fn begin_read(&mut self, key: InformerKey) -> bool {
        self.informers.begin_read(key)
    }

    /// Notes that such a list or watch has been answered in full, or abandoned.
    pub fn end_read(&mut self, key: InformerKey, ended: ReadOutcome, now: Instant) {
        self.informers.end_read(key, ended, now);
    }

    /// Notes a watch that the apiserver has accepted. To go on watching is how an informer shows that it has relisted.
    pub fn watch_started(
        &mut self,
        key: InformerKey,
        request: &RequestInfo,
        decision: RelistDecision,
        handle: H,
        now: Instant,
    ) -> WatchId {
        let is_behind =
            matches!(decision, RelistDecision::Expire | RelistDecision::Relist { is_streaming: true });
        let needs_relist = is_behind
            && self.is_relisting()
            && self.change.as_ref().is_some_and(|change| can_show_gains(&change.to.1, request));
        if !needs_relist && self.affects(request) {
            self.wait_for_cache(now + CACHE_SYNC_DELAY);
        }
        self.informers.add_watch(
            key,
            Informer { collection: WatchedCollection::of(request), needs_relist },
            handle,
            now,
        )
    }

    /// Notes that a streaming list's initial events have ended.
    pub fn relisted(&mut self, id: WatchId, now: Instant) {
        // The operator may have much of the list still to read, and nothing shows when it is done. A list that was slow
        // to pass, because it is large or the machine is busy, is given as long again.
        self.wait_for_cache(now + self.informers.age(id, now).clamp(CACHE_SYNC_DELAY, MAX_CACHE_SYNC_DELAY));
        self.informers.mark_relisted(id);
    }

    /// Notes that a watch has ended.
    pub fn watch_ended(&mut self, id: WatchId, now: Instant) {
        self.informers.end_watch(id, now);
    }

    /// Whether a write to the object `name` must wait for the informers.
    pub fn refuses(&self, request: &RequestInfo, name: &str) -> bool {
        let Some(ShardChange { from, to: (_, to), .. }) = &self.change else { return false };
        let is_gained = |former: &Shard| match (request.verb, to.has_no_one_owner(request, name)) {
            // Any of the objects in a divided namespace can have changed owner.
            (_, true) if !request.namespace.is_empty() => to.owns(request, name).is_some(),
            (Verb::DeleteCollection, true) => differ(former, to, request),
            // A new cluster-scoped object with a generated name belongs to no shard yet.
            (_, true) => false,
            (_, false) => to.loses(former, request, name),
        };
        from.iter().any(|former| former.relisted_at.is_none() && is_gained(&former.shard))
    }

    /// The resources whose informers have yet to relist.
    pub fn awaited(&self, now: Instant) -> Vec<String> {
        let Some(ShardChange { phase: RelistPhase::Relisting { has_unknown_informers, .. }, .. }) =
            &self.change
        else {
            return Vec::new();
        };
        let known: BTreeSet<_> =
            self.informers.pending_relists().map(|(_, it)| min_versions::resource(&it.request())).collect();
        known
            .into_iter()
            .chain((*has_unknown_informers && now < self.unknown_informers_until).then(|| UNKNOWN.to_owned()))
            .collect()
    }

    /// Whether [`Self::to_stored`] has changed since this was last asked, in a way that a restart must know of.
    pub fn take_unsaved(&mut self) -> bool {
        std::mem::take(&mut self.is_unsaved)
    }

    /// What to store, if anything.
    pub fn to_stored(&self) -> Option<StoredRelistState> {
        let ShardChange { from, to: (to, _), min_resource_versions, phase } = self.change.as_ref()?;
        let pending_relists =
            self.informers.pending_relists().map(|(key, collection)| (key, collection.clone()));
        Some(StoredRelistState {
            version: VERSION,
            from: from.iter().map(|former| (former.held.clone(), former.relisted_at.is_none())).collect(),
            to: to.clone(),
            min_resource_versions: min_resource_versions.clone(),
            pending_relists: (!matches!(phase, RelistPhase::Relisting { has_unknown_informers: true, .. }))
                .then(|| pending_relists.collect()),
        })
    }

    /// Holds writes back at least `until` then, because an informer has just relisted.
    fn wait_for_cache(&mut self, until: Instant) {
        if let Some(ShardChange { phase: RelistPhase::Relisting { caches_synced_at, .. }, .. }) =
            &mut self.change
            && self.informers.pending_relists().next().is_some()
        {
            *caches_synced_at = (*caches_synced_at).max(Some(until));
        }
    }
}

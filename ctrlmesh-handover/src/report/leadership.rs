//! Works out from an operator's requests for locks whether it is the leader.
//!
//! In every election library a leader keeps writing the lock, and a follower only reads it. That tells them apart
//! whatever the lock's kind and encoding.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ctrlmesh_policy::lock::{LockNames, LockResource, MAX_LOCKS, peering};
use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::{RequestedLock, UnlistedLock};

/// Longer than any library waits between renewals.
const MAX_RENEWAL: Duration = Duration::from_secs(60);
/// A leader that keeps its lock in two objects reads this often between two writes.
const MAX_READS_BETWEEN_WRITES: u32 = 3;

/// Tracks which leader locks one operator holds or waits for. Each of its tables holds up to [`MAX_LOCKS`].
#[derive(Debug, Default)]
pub struct LeadershipTracker {
    locks: BTreeSet<RequestedLock>,
    /// The recent requests for each lock, by its name at the apiserver, which is empty if the policy gives none.
    elections: BTreeMap<String, LockActivity>,
    /// The locks that the policy does not name, in the order of their first use.
    unlisted: Vec<(UnlistedLock, LockActivity)>,
    /// The ConfigMaps and Endpoints whose content has shown them to be locks.
    confirmed: BTreeSet<[String; 4]>,
    /// Whether an earlier agent of this pod saw the operator take a lock for life.
    took_for_life_earlier: bool,
}

/// The recent requests for one lock.
#[derive(Debug, Default)]
struct LockActivity {
    written: Option<Instant>,
    read: Option<Instant>,
    reads_since_write: u32,
    /// Whether the lock is held for the pod's life, so that its holder writes it only once.
    is_for_life: bool,
    /// Whether it is the lock that shadows compete for, which gives no right to write for real.
    is_shadow_lock: bool,
}

impl LockActivity {
    fn observe(&mut self, verb: Verb, code: u16, now: Instant) {
        match (verb, code) {
            (Verb::Create | Verb::Update | Verb::Patch, 200..300) => {
                (self.written, self.reads_since_write) = (Some(now), 0)
            }
            (Verb::Get, 200) => {
                (self.read, self.reads_since_write) = (Some(now), self.reads_since_write.saturating_add(1))
            }
            _ => {}
        }
    }

    fn holds(&self, now: Instant) -> bool {
        match self.is_for_life {
            true => self.written.is_some(),
            false => self.reads_since_write <= MAX_READS_BETWEEN_WRITES && is_recent(self.written, now),
        }
    }

    fn waits(&self, now: Instant) -> bool {
        !self.holds(now) && self.reads_since_write > MAX_READS_BETWEEN_WRITES && is_recent(self.read, now)
    }
}

fn is_recent(then: Option<Instant>, now: Instant) -> bool {
    then.is_some_and(|then| now.duration_since(then) < MAX_RENEWAL)
}

impl LeadershipTracker {
    /// Notes a request for `lock`, and the status code of the apiserver's answer.
    pub fn observe(&mut self, lock: &LockNames, request: &RequestInfo, code: u16, now: Instant) {
        let LockNames { name, renamed } = lock.clone();
        let resource = LockResource::new(&request.group, &request.resource);
        // A list across namespaces does not say where the lock is.
        if !request.namespace.is_empty() || !request.can_hold_lock() {
            self.recall([RequestedLock { namespace: request.namespace.clone(), resource, name, renamed }]);
        }
        if let Some(activity) = self.election(&lock.renamed) {
            activity.observe(request.verb, code, now);
        }
    }

    /// Notes that the operator has taken `lock`, and will not renew it.
    pub fn hold_for_life(&mut self, lock: &LockNames) {
        if let Some(activity) = self.election(&lock.renamed) {
            activity.is_for_life = true;
        }
    }

    /// Notes that `lock` is the copy that pods under `writes: DryRun` compete for.
    pub fn mark_as_shadows(&mut self, lock: &LockNames) {
        if let Some(activity) = self.election(&lock.renamed) {
            activity.is_shadow_lock = true;
        }
    }

    /// Whether the operator believes that it leads, and the last lock that it wrote is a shadow's.
    pub fn leads_as_shadow(&self, now: Instant) -> bool {
        self.elections
            .values()
            .max_by_key(|it| it.written)
            .is_some_and(|it| it.is_shadow_lock && it.holds(now))
    }

    /// Notes a request that may be for a leader lock, from an operator whose policy names no lock.
    pub fn observe_unnamed(&mut self, request: &RequestInfo, code: u16, now: Instant) {
        if let Some(activity) = self.election("") {
            activity.observe(request.verb, code, now);
        }
    }

    /// Notes a shard's successful request for the lock `name`, which its policy does not list.
    pub fn observe_unlisted(&mut self, request: &RequestInfo, name: &str, is_for_life: bool, now: Instant) {
        let lock = UnlistedLock {
            namespace: request.namespace.clone(),
            resource: LockResource::new(&request.group, &request.resource),
            name: name.to_owned(),
            holds: false,
            waits: false,
        };
        self.unlisted.retain(|(_, it)| it.holds(now) || is_recent(it.read, now));
        if self.unlisted.len() < MAX_LOCKS && self.unlisted.iter().all(|(it, _)| *it != lock) {
            self.unlisted.push((lock.clone(), LockActivity { is_for_life, ..LockActivity::default() }));
        }
        if let Some((_, activity)) = self.unlisted.iter_mut().find(|(it, _)| *it == lock) {
            activity.observe(request.verb, 200, now);
        }
    }

    /// Adds the locks that an earlier agent of this pod reported, so that a restart withdraws no grant.
    pub fn recall(&mut self, locks: impl IntoIterator<Item = RequestedLock>) {
        let room = MAX_LOCKS.saturating_sub(self.locks.len());
        self.locks.extend(locks.into_iter().take(room));
    }

    /// Notes that an earlier agent of this pod reported [`Self::leads_for_life`]. No later request would show that.
    pub fn recall_leading_for_life(&mut self) {
        self.took_for_life_earlier = true;
    }

    /// Whether the operator holds a lock that it never renews.
    pub fn leads_for_life(&self) -> bool {
        self.took_for_life_earlier || self.elections.values().any(|it| it.is_for_life && it.written.is_some())
    }

    /// Remembers that the object `name` of `request`'s resource and namespace is a lock.
    pub fn confirm(&mut self, request: &RequestInfo, name: &str) {
        if self.confirmed.len() < MAX_LOCKS {
            self.confirmed.insert(object_key(request, name));
        }
    }

    /// Whether [`Self::confirm`] has been told of that object.
    pub fn is_confirmed(&self, request: &RequestInfo, name: &str) -> bool {
        self.confirmed.contains(&object_key(request, name))
    }

    /// Whether the operator has asked for a lock that is a Lease.
    pub fn uses_lease(&self) -> bool {
        self.locks.iter().any(|it| it.resource == LockResource::Leases)
    }

    /// The locks that the operator has asked for.
    pub fn locks(&self) -> Vec<RequestedLock> {
        self.locks.iter().cloned().collect()
    }

    /// The locks that the operator holds or waits for, and that its policy does not list.
    pub fn unlisted(&self, now: Instant) -> Vec<UnlistedLock> {
        let states = self.unlisted.iter().map(|(lock, activity)| {
            let holds = activity.holds(now);
            // Every kopf operator writes its peering object, and pauses as soon as another does.
            let waits = activity.waits(now) || holds && peering::is_peering(lock.resource.plural());
            UnlistedLock { holds, waits, ..lock.clone() }
        });
        states.filter(|it| it.holds || it.waits).collect()
    }

    /// Whether the operator acts as the leader under any of its locks.
    pub fn leads(&self, now: Instant) -> bool {
        self.took_for_life_earlier || self.elections.values().any(|it| it.holds(now))
    }

    fn election(&mut self, name: &str) -> Option<&mut LockActivity> {
        if self.elections.len() < MAX_LOCKS && !self.elections.contains_key(name) {
            self.elections.insert(name.to_owned(), LockActivity::default());
        }
        self.elections.get_mut(name)
    }
}

fn object_key(request: &RequestInfo, name: &str) -> [String; 4] {
    [request.cluster.stored(), &request.resource, &request.namespace, name].map(str::to_owned)
}

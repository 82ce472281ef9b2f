//! The agent's side of a handover: which writes its pod may make, and when the forbidden ones have all ended.

mod writes;

use std::time::{Duration, Instant};

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{RequestInfo, Verb};

use self::writes::PendingWrites;
use crate::lease::AgentLease;
use crate::orders::{FenceMode, HandoverProgress, WRITE_WINDOW};
use crate::shard_version::ShardVersion;

/// How many of a pod's earlier shards it stays fenced from. Work that began before the oldest is long over.
const MAX_FORMER_SHARDS: usize = 8;
/// A pod in standby keeps trying the writes that the old owner is making. Its caches need a moment to show the last of
/// those, or it would make that again, and create a child twice.
const END_OF_STANDBY_DELAY: Duration = Duration::from_secs(1);

/// Lets a pod's writes through or refuses them, by the manager's orders, and tracks those in flight. It lives as long
/// as one agent process. A shard makes no write before its agent has read the orders, so the fence is not stored.
#[derive(Debug)]
pub struct WriteFence {
    namespace: String,
    /// The shard that the pod runs with. `None` until it has started.
    held: Option<ShardVersion>,
    /// The shard that the orders grant to a pod that has not started. The agent reports it before it accepts it.
    granted: Option<ShardVersion>,
    /// The shards that the pod held before, newest first. It stays fenced from what it lost by leaving them.
    former: Vec<ShardVersion>,
    /// The serial of the orders in force. `None` until the agent has read its Lease.
    serial: Option<u64>,
    fence: FenceMode,
    /// When the last renewal of the Lease stops covering writes.
    writes_until: Option<Instant>,
    /// Whether the agent is stopping.
    is_closed: bool,
    writes: PendingWrites,
}

/// Permission for one write in flight. Give it back to [`WriteFence::end`] or [`WriteFence::abandon`].
#[derive(Debug)]
pub struct WritePermit {
    epoch: u64,
    /// Until this time, there is no need to ask [`WriteFence::may_write`] again.
    pub valid_until: Instant,
}

impl WriteFence {
    /// A closed fence. `held` and `former` are what an earlier agent process of the pod has stored. That process may
    /// have left writes in flight.
    pub fn new(namespace: &str, held: Option<ShardVersion>, former: Vec<ShardVersion>, now: Instant) -> Self {
        let mut writes = PendingWrites::default();
        if held.is_some() {
            writes.earlier.add_unknown(None, now);
        }
        Self {
            namespace: namespace.to_owned(),
            held,
            granted: None,
            former,
            serial: None,
            fence: FenceMode::Closed,
            writes_until: None,
            is_closed: false,
            writes,
        }
    }

    /// Lets an unsharded pod write before this process has read its Lease. Call it only if the last orders that an
    /// earlier process read met [`AgentLease::is_unrestricted`].
    pub fn resume_unrestricted(&mut self) {
        if self.is_unsharded() {
            self.fence = FenceMode::Open;
        }
    }

    fn is_unsharded(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.name().is_none())
    }

    /// The shard that `lease` tells the pod to start with, or to switch to.
    pub fn offered_shard<'a>(&self, lease: &'a AgentLease) -> Option<&'a ShardVersion> {
        let orders = lease.orders.as_ref()?;
        orders.grant.as_ref().filter(|hold| match &self.held {
            Some(held) => orders.switch && held != *hold,
            None => lease.held() == Some(*hold),
        })
    }

    /// The shards to store before an offered one is accepted. The next agent process passes them as `former`.
    pub fn former_shards(&self) -> Vec<ShardVersion> {
        let others = self.former.iter().filter(|it| Some(*it) != self.held.as_ref());
        self.held.iter().chain(others).take(MAX_FORMER_SHARDS).cloned().collect()
    }

    /// Switches to the [offered shard](Self::offered_shard). Follow it with [`Self::apply_orders`].
    pub fn accept_shard(&mut self, offer: ShardVersion) {
        self.former = self.former_shards();
        self.held = Some(offer);
        self.writes.new_epoch();
    }

    /// How long to wait before the orders in `lease` are put in force.
    pub fn delay_before(&self, lease: &AgentLease) -> Duration {
        let stays =
            lease.orders.as_ref().is_none_or(|it| matches!(it.fence, FenceMode::Standby | FenceMode::Closed));
        if self.fence == FenceMode::Standby && !stays { END_OF_STANDBY_DELAY } else { Duration::ZERO }
    }

    /// Puts the orders in `lease` in force. Call it with each version that is read, before the next report.
    pub fn apply_orders(&mut self, lease: &AgentLease) {
        let last = lease.report.as_ref().map(|report| &report.handover);
        if self.serial.is_none() && last.is_some_and(|last| last.finished || last.held.is_none()) {
            self.writes.earlier.untracked_until = None;
        }
        self.granted = lease.orders.as_ref().and_then(|orders| orders.grant.clone());
        let fence = match &lease.orders {
            Some(orders) if orders.grant.is_some() && orders.grant.as_ref() == self.reported() => {
                &orders.fence
            }
            _ => &FenceMode::Closed,
        };
        if self.fence != *fence {
            self.fence = fence.clone();
            self.writes.new_epoch();
        }
        self.serial = Some(lease.orders.as_ref().map_or(0, |orders| orders.serial));
    }

    /// The shard that the agent reports: the one that the pod holds, or else the one that it is to start with.
    fn reported(&self) -> Option<&ShardVersion> {
        self.held.as_ref().or(self.granted.as_ref())
    }

    /// Notes that the apiserver has accepted a renewal, which was `sent` with `progress`.
    pub fn renewed(&mut self, progress: &HandoverProgress, sent: Instant) {
        if progress.held.is_some() {
            self.writes_until = Some(sent + WRITE_WINDOW);
        }
    }

    /// Refuses every write from now on: the agent is stopping.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// The handover status for the agent's next report.
    pub fn progress(&self, now: Instant) -> HandoverProgress {
        // The name that decides a write's owner may have been in its body, or have been its controller's.
        let is_forbidden = |it: &RequestInfo| {
            self.held.as_ref().is_none_or(|held| held.shard(&self.namespace).has_no_one_owner(it, ""))
                || self.refuses(Some(it), &it.name)
        };
        let may_still_apply = !self.fence.is_open() && self.writes.earlier.has_unknown(now, is_forbidden);
        HandoverProgress {
            serial: self.serial.unwrap_or(0),
            held: self.reported().cloned(),
            drained: self.writes.earlier.in_flight == 0 && !may_still_apply,
            finished: self.is_closed && !self.writes.has_any(now),
            relisting: Vec::new(),
        }
    }

    /// Whether the Lease has yet to be renewed for the first time.
    pub fn awaits_first_renewal(&self) -> bool {
        self.writes_until.is_none() && !self.is_closed
    }

    /// Whether [`Self::begin`] needs the name of a cluster-scoped object that is being created.
    pub fn needs_names(&self) -> bool {
        !self.fence.is_open() || !self.former.is_empty()
    }

    /// The writes that the orders in force forbid.
    pub fn mode(&self) -> &FenceMode {
        &self.fence
    }

    /// Until when the pod may write. The manager assumes that a shard whose Lease is not renewed has stopped writing.
    /// It does not assume that of an unsharded pod, which therefore needs no renewal until it has been fenced.
    pub fn may_write(&self, now: Instant) -> Result<Instant, Refusal> {
        let is_unrestricted = self.is_unsharded() && self.fence.is_open();
        let until = if is_unrestricted { Some(now + WRITE_WINDOW) } else { self.writes_until };
        until.filter(|until| now < *until && !self.is_closed).ok_or(Refusal::LeaseExpired)
    }

    /// Lets a write to the object `name` through. `write` is `None` for a path that names no resource.
    pub fn begin(
        &mut self,
        write: Option<&RequestInfo>,
        name: &str,
        now: Instant,
    ) -> Result<WritePermit, Refusal> {
        let valid_until = self.may_write(now)?;
        if self.refuses(write, name) {
            return Err(self.refusal());
        }
        Ok(WritePermit { epoch: self.writes.begin(), valid_until })
    }

    /// The refusal of `write`, if the pod is in standby and would be refused it whatever its object.
    pub fn standby_refusal(&self, write: &RequestInfo) -> Option<Refusal> {
        (self.fence == FenceMode::Standby && self.refuses(Some(write), "")).then(|| self.refusal())
    }

    fn refusal(&self) -> Refusal {
        Refusal::Fenced(match self.fence {
            FenceMode::Standby => "this pod's shard is still being handed over to it",
            FenceMode::Closed => "this pod's writes are fenced for a handover",
            _ => "a handover moves it out of this pod's shard",
        })
    }

    /// Ends a write that was never sent, or that the apiserver has applied or rejected for good.
    /// Returns whether that may have changed the report.
    pub fn end(&mut self, permit: WritePermit) -> bool {
        let was_waiting = self.writes.earlier.in_flight > 0;
        let batch = self.writes.batch_of(permit.epoch);
        batch.in_flight = batch.in_flight.saturating_sub(1);
        was_waiting && self.writes.earlier.in_flight == 0
    }

    /// Ends a write whose outcome is unknown, so that it may still be applied. Returns whether that may have changed
    /// the report.
    pub fn abandon(&mut self, permit: WritePermit, write: Option<&RequestInfo>, now: Instant) -> bool {
        self.writes.batch_of(permit.epoch).add_unknown(write, now);
        self.end(permit)
    }

    /// Whether the fence, or an earlier switch, forbids a write. An operator can go on with what it had
    /// queued long after its informers have dropped it.
    pub fn refuses(&self, write: Option<&RequestInfo>, name: &str) -> bool {
        let (Some(write), Some(held)) = (write, &self.held) else { return self.fence == FenceMode::Closed };
        let namespace = &self.namespace;
        let is_nameless = held.shard(namespace).has_no_one_owner(write, name);
        let is_fenced = match &self.fence {
            FenceMode::Open => false,
            FenceMode::Closed => true,
            FenceMode::Standby => held.shard(namespace).owns(write, name).is_some(),
            FenceMode::Keeping(_) if is_nameless && write.namespace.is_empty() => {
                write.verb == Verb::DeleteCollection
            }
            FenceMode::Keeping(_) if is_nameless => held.shard(namespace).owns(write, name).is_some(),
            FenceMode::Keeping(all) => {
                all.iter().any(|kept| held.shard(namespace).loses(kept.shard(namespace), write, name))
            }
        };
        is_fenced
            || !(is_nameless && write.namespace.is_empty())
                && self.former.iter().any(|it| it.shard(namespace).loses(held.shard(namespace), write, name))
    }
}

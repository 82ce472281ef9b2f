//! The manager's view of a namespace's handovers, and which pods block another from getting its shard.

use std::collections::BTreeSet;
use std::fmt;

use ctrlmesh_api::meshed_pod::MeshedPod;
use k8s_openapi::jiff::Timestamp;

use super::{Atlas, Party, Target};
use crate::holding::Holding;
use crate::orders::Fence;

/// Decides the next step of every handover in one namespace. Its view may be out of date, but all its Leases are from
/// one moment.
#[derive(Debug)]
pub struct Board<'a> {
    /// One entry for each meshed pod, and for each Lease whose pod has been deleted.
    pub parties: Vec<Party<'a>>,
    /// The pods of sharded workloads that may be running, and have no agent that takes orders.
    pub unmeshed: Vec<&'a MeshedPod>,
    /// Every shard that the ShardingConfigs define.
    pub planned: Vec<Holding>,
    /// The current time.
    pub now: Timestamp,
    /// Cached comparisons between this namespace's shards.
    pub atlas: Atlas,
}

/// What must happen to a pod that has started, for it to hold its desired shard.
#[derive(Clone, Copy, Debug, PartialEq)]
    /// Its desired shard is unknown, so it is left as it is.
pub(crate) enum Course<'a> {
    Unclear,
    /// It already holds its desired shard.
    Keep(&'a Holding),
    /// It switches to this shard while it runs.
    Switch(&'a Holding),
    /// It is deleted. Until then it may go on writing to what it keeps in this shard.
    Replace(Option<&'a Holding>),
}

/// A pod that another pod must wait for, and why.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocker<'a> {
    pub pod: &'a str,
    pub owes: Owed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owed {
    Report,
    Withdrawal,
    Fence,
    Stop,
    /// The pod has no agent to fence it, so it must stop.
    Unmeshed,
}

impl<'a> Board<'a> {
    /// What must happen to the pod. `None` if it has not started.
    pub(crate) fn course<'p>(&self, party: &'p Party<'_>) -> Option<Course<'p>> {
        let held = party.held()?;
        let hold = party.hold().filter(|_| party.orders().is_some_and(|it| it.switch)).unwrap_or(held);
        Some(match &party.target {
            Target::Unclear { .. } => Course::Unclear,
            Target::Nothing(_) => Course::Replace(None),
            Target::Hold(next) if self.atlas.same(hold, next) => Course::Keep(next),
            Target::Hold(next) if self.atlas.can_switch(hold, next) => Course::Switch(next),
            Target::Hold(next) => Course::Replace(Some(next).filter(|next| next.is_version_of(hold))),
        })
    }

    /// The pods that keep the pod of `state` from writing to `new_owner`.
    pub(super) fn blockers(&self, party: &Party<'_>, heir: &Holding) -> impl Iterator<Item = Blocker<'a>> {
        let peers = self.parties.iter().filter(move |peer| !std::ptr::addr_eq(*peer, party));
        let peers = peers.filter_map(move |peer| {
            let owes = self.owed(peer, heir).filter(|_| peer.is_related(party.workload.as_ref(), heir))?;
            Some(Blocker { pod: peer.name(), owes })
        });
        let unmeshed =
            self.unmeshed_rival(party, heir).map(|pod| Blocker { pod: pod.name(), owes: Owed::Unmeshed });
        unmeshed.into_iter().chain(peers)
    }

    /// An unmeshed pod that runs the same operator as the pod of `state`, if `holding` is a shard. It may be leading
    /// under the operator's own lock, which excludes an unsharded pod but no shard.
    pub(super) fn unmeshed_rival(&self, party: &Party<'_>, holding: &Holding) -> Option<&'a MeshedPod> {
        holding.name()?;
        // Hand-written shards can spread one operator over several workloads.
        let runs_operator = |workload: String| {
            let mut replicas = self.parties.iter().filter(|it| it.workload.as_ref() == Some(&workload));
            party.workload.as_ref() == Some(&workload) || replicas.any(|it| it.is_related(None, holding))
        };
        self.unmeshed.iter().copied().find(|pod| pod.workload().is_some_and(runs_operator))
    }

    /// The workloads, as `Kind/name`, of which a pod has a shard or is to get one.
    pub fn sharded_workloads(&self) -> BTreeSet<String> {
        let is_sharded = |party: &&Party<'_>| {
            let holdings = [party.held(), party.hold(), party.claim(), party.next()];
            holdings.into_iter().flatten().any(|it| it.name().is_some())
        };
        self.parties.iter().filter(is_sharded).filter_map(|party| party.workload.clone()).collect()
    }

    /// Why `peer` blocks `new_owner`, if it does. Only what `peer` gives up counts: an overlap that the ShardingConfigs
    /// themselves have is their author's choice.
    fn owed(&self, peer: &Party<'_>, heir: &Holding) -> Option<Owed> {
        if peer.is_unheard(self.now) {
            return Some(Owed::Report);
        }
        let next = peer.next();
        let clashes = |it: Option<&Holding>| it.is_some_and(|it| self.atlas.leaves_to(it, next, heir));
        if clashes(peer.claim()) {
            return Some(Owed::Withdrawal);
        }
        if !clashes(peer.held()) && (peer.held() == peer.hold() || !clashes(peer.hold())) {
            return None;
        }
        if peer.held().is_none() {
            return Some(Owed::Withdrawal);
        }
        if !self.is_fenced(peer) {
            return Some(Owed::Fence);
        }
        let is_live = heir.is_live() && next.is_none_or(Holding::is_live);
        (!is_live && !peer.has_stopped(self.now)).then_some(Owed::Stop)
    }

    /// Whether the pod's orders forbid every write to what it gives up.
    pub(super) fn is_told(&self, party: &Party<'_>) -> bool {
        let (Some(hold), fence) = (party.hold(), party.fence()) else { return false };
        match (fence, party.next().filter(|next| next.is_version_of(hold))) {
            (Fence::Closed | Fence::Standby, _) => true,
            (Fence::Keeping(all), Some(kept)) if all.contains(kept) => true,
            (_, kept) => kept.is_some_and(|kept| self.atlas.same(hold, kept)),
        }
    }

    /// Whether the pod's last write to what it gives up has ended.
    pub(super) fn is_fenced(&self, party: &Party<'_>) -> bool {
        self.is_told(party) && party.has_complied(self.now)
    }

    /// Whether a pod that stays is to get something that this pod gives up.
    pub(super) fn has_heirs(&self, party: &Party<'_>) -> bool {
        self.parties.iter().any(|other| match &other.target {
            Target::Hold(heir) => {
                self.gives_up(party, heir)
                    && !other.is_leaving()
                    && party.is_related(other.workload.as_ref(), heir)
            }
            _ => false,
        })
    }

    fn gives_up(&self, party: &Party<'_>, heir: &Holding) -> bool {
        party.held().is_some_and(|held| self.atlas.leaves_to(held, party.next(), heir))
    }

    /// A `Live` shard that gains namespaces from this pod's operator, and has no pod to take them over yet. A fence now
    /// would leave those namespaces with no writer for as long as a pod takes to start.
    pub(super) fn unmanned_heir(&self, party: &Party<'_>) -> Option<&Holding> {
        self.planned.iter().filter(|heir| heir.is_live() && party.is_related(None, heir)).find(|heir| {
            !self.parties.iter().any(|it| self.is_at_work(it, heir))
                && self.parties.iter().any(|it| self.still_writes_for(it, heir) && it.is_related(None, heir))
        })
    }

    /// Whether the pod's orders may still let it write to something that it gives up to `new_owner`.
    fn still_writes_for(&self, party: &Party<'_>, heir: &Holding) -> bool {
        let leaves = |it: &Holding| self.atlas.leaves_to(it, party.next(), heir);
        party.held().and(party.hold()).is_some_and(leaves)
            && match party.fence() {
                Fence::Open => true,
                Fence::Keeping(all) => all.iter().all(leaves),
                Fence::Standby | Fence::Closed => false,
            }
    }

    /// Whether the pod's operator is running `shard`: it leads, or it has asked for no lock and is Ready. Neither test
    /// is enough alone, because some operators' followers are never Ready, and some operators never ask for the lock
    /// that their shard names.
    fn is_at_work(&self, party: &Party<'_>, shard: &Holding) -> bool {
        party.held().is_some_and(|held| held.is_version_of(shard))
            && !party.is_leaving()
            && party.lease.is_some_and(|lease| lease.is_live(self.now))
            && party
                .report()
                .zip(party.pod)
                .is_some_and(|(it, pod)| it.leader || it.locks.is_empty() && pod.is_ready)
    }
}

impl fmt::Display for Blocker<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.owes {
            Owed::Report => "report what it holds",
            Owed::Withdrawal => "get its new orders",
            Owed::Fence => "fence its writes",
            Owed::Stop => "stop",
            Owed::Unmeshed => "stop, since that pod is not meshed",
        };
        write!(f, "it waits for pod {} to {what}", self.pod)
    }
}

//! A simulated pod: an agent around the real [`WriteFence`], and an operator that writes to all that it has ever seen.

use std::time::{Duration, Instant};

use ctrlmesh_api::lease::RENEW_INTERVAL;
use ctrlmesh_policy::refusal::Refusal;

use super::OmittedSafeguard;
use super::cluster::{SimulatedCluster, SimulatedRequest};
use super::layouts::NAMESPACES;
use crate::fence::{WriteFence, WritePermit};
use crate::lease::AgentLease;
use crate::orders::{FenceMode, HandoverProgress, REQUEST_TIMEOUT, WRITE_WINDOW};
use crate::report::AgentReport;
use crate::shard_version::ShardVersion;
use crate::tests::HOME;

/// For how long the apiserver still takes the token of a pod that has been deleted.
const TOKEN_CACHE: Duration = Duration::from_secs(10);

/// The agent and the operator of one pod.
pub struct SimulatedAgent {
    fence: WriteFence,
    /// The next three fields are what the agent has stored, and so outlast a crash.
    pub(super) held: Option<ShardVersion>,
    former: Vec<ShardVersion>,
    is_unrestricted: bool,
    /// When it last renewed its Lease, and when its pod was deleted.
    renewed: Instant,
    deleted: Option<Instant>,
    /// The version of its Lease that it last read, and what it last published.
    read: u64,
    published: Option<(HandoverProgress, Instant)>,
    /// It cannot reach its Lease until then, though its operator's writes get through.
    cut_until: Instant,
    /// The namespaces that its operator has ever seen.
    pub(super) seen: u8,
    /// Whether a manager has had reason to think that it does not run.
    pub is_presumed_stopped: bool,
    /// Whether a manager has had reason to fence it without waiting for a gaining shard.
    pub is_fenced_at_once: bool,
}

/// A write that the apiserver has yet to apply.
pub struct InFlightWrite {
    pub(super) namespace: usize,
    pub(super) uid: usize,
    pub(super) owner: ShardVersion,
    applied_at: Instant,
    /// `None` if its agent has lost track of it.
    permit: Option<WritePermit>,
}

impl SimulatedAgent {
    pub fn new(now: Instant) -> Self {
        let fence = WriteFence::new(HOME, None, Vec::new(), now);
        Self {
            fence,
            held: None,
            former: Vec::new(),
            is_unrestricted: false,
            renewed: now,
            deleted: None,
            read: 0,
            published: None,
            cut_until: now,
            seen: 0,
            is_presumed_stopped: false,
            is_fenced_at_once: false,
        }
    }

    fn writes_without_lease(&self, now: Instant) -> bool {
        self.is_unrestricted && now >= self.renewed + WRITE_WINDOW
    }

    /// Only such writes rely on the apiserver to reject a deleted pod's token. The fence must stop all others.
    fn is_unauthorized(&self, now: Instant) -> bool {
        self.writes_without_lease(now) && self.deleted.is_some_and(|at| now >= at + TOKEN_CACHE)
    }

    /// The namespaces that it holds and is not fenced from, as bits.
    fn unfenced(&self, cluster: &SimulatedCluster<'_>) -> u8 {
        let is_open = |it: &usize| !self.is_fenced_from(*it, cluster);
        let open = (0..NAMESPACES.len()).filter(is_open).fold(0, |bits, it| bits | 1 << it);
        self.held.as_ref().map_or(0, |held| cluster.layouts.visible(held) & open)
    }

    fn is_fenced_from(&self, namespace: usize, cluster: &SimulatedCluster<'_>) -> bool {
        let write = &cluster.layouts.writes[namespace];
        self.is_denied(namespace, cluster) || self.fence.refuses(Some(write), NAMESPACES[namespace])
    }

    /// Whether the ownership rules give the write to another shard.
    fn is_denied(&self, namespace: usize, cluster: &SimulatedCluster<'_>) -> bool {
        cluster.omitted != Some(OmittedSafeguard::NoOwnership)
            && self.held.as_ref().is_some_and(|held| !cluster.layouts.permits(held, namespace))
    }

    /// Whether its operator has reason to write there.
    fn tries(&self, namespace: usize, cluster: &SimulatedCluster<'_>) -> bool {
        self.seen & 1 << namespace != 0 || self.held.is_some() && cluster.layouts.case.is_seen_by_all
    }

    pub(super) fn can_write(&self, namespace: usize, cluster: &SimulatedCluster<'_>) -> bool {
        self.tries(namespace, cluster)
            && !self.is_unauthorized(cluster.instant)
            && self.fence.may_write(cluster.instant).is_ok()
            && !self.is_fenced_from(namespace, cluster)
    }

    pub fn serves(&self, desired: &ShardVersion, cluster: &SimulatedCluster<'_>) -> bool {
        let visible = cluster.layouts.visible(desired);
        self.held
            .as_ref()
            .is_some_and(|held| held.name() == desired.name() && cluster.layouts.visible(held) == visible)
            && (0..NAMESPACES.len()).all(|it| visible & 1 << it == 0 || self.can_write(it, cluster))
    }
}

impl SimulatedCluster<'_> {
    pub fn run_pod(&mut self, uid: usize) -> Result<(), String> {
        let Some(mut agent) = self.agents[uid].take() else { return Ok(()) };
        if self.fails(2) {
            self.records[uid].pod = None;
        }
        if self.records[uid].pod.is_none() {
            agent.deleted.get_or_insert(self.instant);
        }
        // A pod that was deleted by force, or whose node is cut off, runs on for a while.
        let lingering =
            if self.records[uid].pod.is_none() || agent.cut_until > self.instant { 92 } else { 40 };
        if self.records[uid].pod.as_ref().is_none_or(|pod| pod.is_terminating) && !self.fails(lingering) {
            self.stop(uid, agent);
            return Ok(());
        }
        if self.fails(3) {
            self.counts.agent_crashes += 1;
            self.writes.iter_mut().filter(|it| it.uid == uid).for_each(|it| it.permit = None);
            agent.fence = WriteFence::new(HOME, agent.held.clone(), agent.former.clone(), self.instant);
            if agent.is_unrestricted {
                agent.fence.resume_unrestricted();
            }
            (agent.read, agent.published) = (0, None);
        }
        if self.fails(5) {
            agent.cut_until = self.instant + Duration::from_secs(self.rng.below(200) as u64);
        }
        if !self.has_faults || agent.cut_until <= self.instant {
            self.keep_lease(uid, &mut agent)?;
        } else if self.omitted == Some(OmittedSafeguard::NoLapse) {
            agent.fence.renewed(&agent.fence.progress(self.instant), self.instant);
        }
        self.write(uid, &mut agent)?;
        self.agents[uid] = Some(agent);
        Ok(())
    }

    fn stop(&mut self, uid: usize, mut agent: SimulatedAgent) {
        agent.fence.close();
        let version = self.records[uid].lease.as_ref().map(|(version, _)| *version);
        if let Some(version) = version.filter(|_| agent.cut_until <= self.instant) {
            let report =
                AgentReport { stopped: true, handover: self.progress(&agent), ..AgentReport::default() };
            self.send(uid, SimulatedRequest::Renewal(version, report.into(), self.now));
        }
        self.records[uid].pod = None;
    }

    fn progress(&self, agent: &SimulatedAgent) -> HandoverProgress {
        let progress = agent.fence.progress(self.instant);
        HandoverProgress {
            drained: progress.drained || self.omitted == Some(OmittedSafeguard::NoDrain),
            ..progress
        }
    }

    fn keep_lease(&mut self, uid: usize, agent: &mut SimulatedAgent) -> Result<(), String> {
        let Some((version, lease)) = self.records[uid].lease.clone() else { return Ok(()) };
        let had_started = agent.held.is_some();
        if version != agent.read && !self.fails(15) {
            agent.read = version;
            let before = agent.unfenced(self);
            self.apply_orders(uid, agent, &lease)?;
            self.check_loss(uid, agent, before & !agent.unfenced(self))?;
        }
        let progress = self.progress(agent);
        if agent
            .published
            .as_ref()
            .is_none_or(|(last, at)| *last != progress || self.instant - *at >= RENEW_INTERVAL)
        {
            let report = AgentReport { handover: progress.clone(), ..AgentReport::default() };
            agent.published = None;
            if self.send(uid, SimulatedRequest::Renewal(agent.read, report.into(), self.now)) {
                agent.read = self.version;
                agent.fence.renewed(&progress, self.instant);
                (agent.published, agent.renewed) = (Some((progress, self.instant)), self.instant);
                // The reply to a renewal is the Lease, which now says what a new pod is to start with.
                if let Some((_, lease)) = self.records[uid].lease.clone().filter(|_| agent.held.is_none()) {
                    self.apply_orders(uid, agent, &lease)?;
                }
            } else if !had_started {
                agent.is_presumed_stopped = true;
            }
        }
        Ok(())
    }

    fn apply_orders(
        &mut self,
        uid: usize,
        agent: &mut SimulatedAgent,
        lease: &AgentLease,
    ) -> Result<(), String> {
        agent.is_unrestricted = lease.is_unrestricted();
        let is_early = agent.held.is_none() && self.omitted == Some(OmittedSafeguard::StartBeforeReport);
        let unreported = lease.orders.as_ref().and_then(|orders| orders.grant.as_ref()).filter(|_| is_early);
        if let Some(offer) = agent.fence.offered_shard(lease).or(unreported) {
            if self.only_restarts {
                self.check_start(uid, agent, offer)?;
            }
            self.counts.switches += u64::from(agent.held.is_some());
            (agent.former, agent.held) = (agent.fence.former_shards(), Some(offer.clone()));
            agent.seen |= self.layouts.visible(offer);
            agent.fence.accept_shard(offer.clone());
            self.started.push(offer.clone());
            self.mark_running(uid);
        }
        if self.omitted == Some(OmittedSafeguard::LeakyFence) {
            let mut lease = lease.clone();
            lease.orders.iter_mut().for_each(|orders| orders.fence = FenceMode::Open);
            agent.fence.apply_orders(&lease);
        } else {
            agent.fence.apply_orders(lease);
        }
        Ok(())
    }

    fn write(&mut self, uid: usize, agent: &mut SimulatedAgent) -> Result<(), String> {
        if agent.is_unauthorized(self.instant) {
            return Ok(());
        }
        let namespace = self.rng.below(NAMESPACES.len());
        let namespace = (namespace..)
            .map(|it| it % NAMESPACES.len())
            .take(NAMESPACES.len())
            .find(|it| agent.tries(*it, self) && !agent.is_denied(*it, self));
        let Some((namespace, owner)) = namespace.zip(agent.held.clone()) else { return Ok(()) };
        let write = &self.layouts.writes[namespace];
        let request = Some(write);
        let mut permit = match agent.fence.begin(request, NAMESPACES[namespace], self.instant) {
            Ok(permit) => Some(permit),
            Err(refusal) if agent.is_unrestricted && owner.name().is_none() => {
                return Err(format!("pod {uid} is unsharded and unfenced, and is refused: {refusal}"));
            }
            Err(refusal) => {
                let is_lapse = refusal == Refusal::LeaseExpired;
                *(if is_lapse { &mut self.counts.writes_expired } else { &mut self.counts.writes_fenced }) +=
                    1;
                return Ok(());
            }
        };
        self.check_write(uid, namespace, &owner)?;
        self.counts.writes_without_lease += u64::from(agent.writes_without_lease(self.instant));

        let delay = if self.fails(25) { self.rng.below(REQUEST_TIMEOUT.as_secs() as usize + 1) } else { 0 };
        if let Some(abandoned) = permit.take_if(|_| delay > 0 && self.fails(25)) {
            match self.omitted {
                Some(OmittedSafeguard::NoUnknownOutcome) => agent.fence.end(abandoned),
                _ => agent.fence.abandon(abandoned, request, self.instant),
            };
        }
        if let Some(done) = permit.take_if(|_| delay == 0) {
            agent.fence.end(done);
        } else {
            let applied_at = self.instant + Duration::from_secs(delay as u64);
            self.writes.push(InFlightWrite { namespace, uid, owner, applied_at, permit });
        }
        Ok(())
    }

    pub fn finish_writes(&mut self) {
        let now = self.instant;
        for write in self.writes.extract_if(.., |it| it.applied_at <= now) {
            if let Some((permit, agent)) = write.permit.zip(self.agents[write.uid].as_mut()) {
                agent.fence.end(permit);
            }
        }
    }
}

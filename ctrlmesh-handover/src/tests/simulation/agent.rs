//! A pod: an agent around the real [`Custody`], an operator that writes to all that it has ever seen, and the checks.

use std::time::{Duration, Instant};

use ctrlmesh_api::lease::RENEW_INTERVAL;
use ctrlmesh_policy::refusal::Refusal;

use super::Sabotage;
use super::cluster::{Cluster, Message};
use super::plans::NAMESPACES;
use crate::fence::{Custody, Ticket};
use crate::holding::Holding;
use crate::lease::AgentLease;
use crate::orders::{Fence, Progress, REQUEST_TIMEOUT, WRITE_WINDOW};
use crate::report::Report;
use crate::tests::HOME;

/// For how long the apiserver still takes the token of a pod that has been deleted.
const TOKEN_CACHE: Duration = Duration::from_secs(10);

pub struct Agent {
    custody: Custody,
    /// What it has stored.
    held: Option<Holding>,
    former: Vec<Holding>,
    is_unrestricted: bool,
    /// When it last renewed its Lease, and when its pod was deleted.
    renewed: Instant,
    deleted: Option<Instant>,
    /// The version of its Lease that it last read, and what it last published.
    read: u64,
    published: Option<(Progress, Instant)>,
    /// It cannot reach its Lease until then, though its operator's writes get through.
    cut_until: Instant,
    /// The namespaces that its operator has ever seen.
    seen: u8,
    /// Whether a manager has had reason to think that it does not run.
    pub is_overlooked: bool,
    /// Whether a manager has had reason to fence it without waiting for a gaining shard.
    pub is_fenced_at_once: bool,
}

/// One that the apiserver has yet to apply.
pub struct Write {
    namespace: usize,
    uid: usize,
    owner: Holding,
    applied_at: Instant,
    /// `None` if its agent has lost track of it.
    ticket: Option<Ticket>,
}

impl Agent {
    pub fn new(now: Instant) -> Self {
        let custody = Custody::new(HOME, None, Vec::new(), now);
        Self {
            custody,
            held: None,
            former: Vec::new(),
            is_unrestricted: false,
            renewed: now,
            deleted: None,
            read: 0,
            published: None,
            cut_until: now,
            seen: 0,
            is_overlooked: false,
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
    fn unfenced(&self, cluster: &Cluster<'_>) -> u8 {
        let is_open = |it: &usize| !self.is_fenced_from(*it, cluster);
        let open = (0..NAMESPACES.len()).filter(is_open).fold(0, |bits, it| bits | 1 << it);
        self.held.as_ref().map_or(0, |held| cluster.plans.sight(held) & open)
    }

    fn is_fenced_from(&self, namespace: usize, cluster: &Cluster<'_>) -> bool {
        let write = &cluster.plans.writes[namespace];
        self.is_denied(namespace, cluster) || self.custody.refuses(Some(write), &write.name)
    }

    /// Whether the table gives the write to another shard.
    fn is_denied(&self, namespace: usize, cluster: &Cluster<'_>) -> bool {
        cluster.sabotage != Some(Sabotage::NoTable)
            && self.held.as_ref().is_some_and(|held| !cluster.plans.permits(held, namespace))
    }

    /// Whether its operator has reason to write there.
    fn tries(&self, namespace: usize, cluster: &Cluster<'_>) -> bool {
        self.seen & 1 << namespace != 0 || self.held.is_some() && cluster.plans.row.is_seen_by_all
    }

    fn can_write(&self, namespace: usize, cluster: &Cluster<'_>) -> bool {
        self.tries(namespace, cluster)
            && !self.is_unauthorized(cluster.instant)
            && self.custody.may_write(cluster.instant).is_ok()
            && !self.is_fenced_from(namespace, cluster)
    }

    pub fn serves(&self, planned: &Holding, cluster: &Cluster<'_>) -> bool {
        let sight = cluster.plans.sight(planned);
        self.held
            .as_ref()
            .is_some_and(|held| held.name() == planned.name() && cluster.plans.sight(held) == sight)
            && (0..NAMESPACES.len()).all(|it| sight & 1 << it == 0 || self.can_write(it, cluster))
    }
}

impl Cluster<'_> {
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
            self.tally.agent_crashes += 1;
            self.writes.iter_mut().filter(|it| it.uid == uid).for_each(|it| it.ticket = None);
            agent.custody = Custody::new(HOME, agent.held.clone(), agent.former.clone(), self.instant);
            if agent.is_unrestricted {
                agent.custody.resume_unrestricted();
            }
            (agent.read, agent.published) = (0, None);
        }
        if self.fails(5) {
            agent.cut_until = self.instant + Duration::from_secs(self.dice.below(200) as u64);
        }
        if !self.is_stormy || agent.cut_until <= self.instant {
            self.keep_lease(uid, &mut agent)?;
        } else if self.sabotage == Some(Sabotage::NoLapse) {
            agent.custody.renewed(&agent.custody.progress(self.instant), self.instant);
        }
        self.write(uid, &mut agent)?;
        self.agents[uid] = Some(agent);
        Ok(())
    }

    fn stop(&mut self, uid: usize, mut agent: Agent) {
        agent.custody.close();
        let version = self.records[uid].lease.as_ref().map(|(version, _)| *version);
        if let Some(version) = version.filter(|_| agent.cut_until <= self.instant) {
            let report = Report { stopped: true, handover: self.progress(&agent), ..Report::default() };
            self.send(uid, Message::Renewal(version, report.into(), self.now));
        }
        self.records[uid].pod = None;
    }

    fn progress(&self, agent: &Agent) -> Progress {
        let progress = agent.custody.progress(self.instant);
        Progress { drained: progress.drained || self.sabotage == Some(Sabotage::NoDrain), ..progress }
    }

    fn keep_lease(&mut self, uid: usize, agent: &mut Agent) -> Result<(), String> {
        let Some((version, lease)) = self.records[uid].lease.clone() else { return Ok(()) };
        let had_started = agent.held.is_some();
        if version != agent.read && !self.fails(15) {
            agent.read = version;
            let before = agent.unfenced(self);
            self.obey(uid, agent, &lease)?;
            self.check_loss(uid, agent, before & !agent.unfenced(self))?;
        }
        let progress = self.progress(agent);
        if agent
            .published
            .as_ref()
            .is_none_or(|(last, at)| *last != progress || self.instant - *at >= RENEW_INTERVAL)
        {
            let report = Report { handover: progress.clone(), ..Report::default() };
            agent.published = None;
            if self.send(uid, Message::Renewal(agent.read, report.into(), self.now)) {
                agent.read = self.version;
                agent.custody.renewed(&progress, self.instant);
                (agent.published, agent.renewed) = (Some((progress, self.instant)), self.instant);
                // The reply to a renewal is the Lease, which now says what a new pod is to start with.
                if let Some((_, lease)) = self.records[uid].lease.clone().filter(|_| agent.held.is_none()) {
                    self.obey(uid, agent, &lease)?;
                }
            } else if !had_started {
                agent.is_overlooked = true;
            }
        }
        Ok(())
    }

    fn obey(&mut self, uid: usize, agent: &mut Agent, lease: &AgentLease) -> Result<(), String> {
        agent.is_unrestricted = lease.is_unrestricted();
        let is_hasty = agent.held.is_none() && self.sabotage == Some(Sabotage::StartBeforeReport);
        let unreported = lease.orders.as_ref().and_then(|orders| orders.hold.as_ref()).filter(|_| is_hasty);
        if let Some(offer) = agent.custody.offer(lease).or(unreported) {
            if self.only_restarts {
                self.check_start(uid, agent, offer)?;
            }
            self.tally.switches += u64::from(agent.held.is_some());
            (agent.former, agent.held) = (agent.custody.past(), Some(offer.clone()));
            agent.seen |= self.plans.sight(offer);
            agent.custody.take(offer.clone());
            self.started.push(offer.clone());
            self.mark_running(uid);
        }
        if self.sabotage == Some(Sabotage::LeakyFence) {
            let mut lease = lease.clone();
            lease.orders.iter_mut().for_each(|orders| orders.fence = Fence::Open);
            agent.custody.obey(&lease);
        } else {
            agent.custody.obey(lease);
        }
        Ok(())
    }

    /// The running pods that hold another shard than `owner`.
    fn rivals(&self, owner: &Holding) -> impl Iterator<Item = (usize, &Agent)> {
        let running = self.agents.iter().enumerate().filter_map(|(uid, agent)| Some((uid, agent.as_ref()?)));
        running.filter(|(_, agent)| agent.held.as_ref().is_some_and(|held| held.name() != owner.name()))
    }

    /// Under `Restart` a pod's sight never changes, and a namespace is shown only once its old owners have stopped.
    fn check_start(&self, uid: usize, agent: &Agent, offer: &Holding) -> Result<(), String> {
        if agent.held.is_some() {
            return Err(format!("pod {uid} switches to {offer:?} under Restart"));
        }
        let sight = self.plans.sight(offer);
        match self.rivals(offer).find(|(_, it)| it.seen & sight != 0 && !it.is_overlooked) {
            Some((rival, _)) if self.sabotage.is_none() => {
                Err(format!("pod {uid} starts with {offer:?} beside pod {rival}"))
            }
            _ => Ok(()),
        }
    }

    /// Under `Live`, a pod that stays keeps a namespace until a pod has started with a shard that is to get it.
    fn check_loss(&self, uid: usize, agent: &Agent, lost: u8) -> Result<(), String> {
        let is_checked = matches!(self.sabotage, None | Some(Sabotage::StartBeforeReport));
        if lost == 0 || agent.is_fenced_at_once || !is_checked {
            return Ok(());
        }
        let own = agent.held.as_ref().and_then(Holding::name);
        let heirs = self.history.iter().flat_map(|plan| &plan.shards).filter(|it| it.name() != own);
        let at_work = heirs.filter(|heir| self.started.iter().any(|it| it.name() == heir.name()));
        match at_work.fold(lost, |orphaned, heir| orphaned & !self.plans.sight(heir)) {
            0 => Ok(()),
            orphaned => Err(format!(
                "{} loses its writer, pod {uid}, before it has another",
                NAMESPACES[orphaned.trailing_zeros() as usize]
            )),
        }
    }

    fn write(&mut self, uid: usize, agent: &mut Agent) -> Result<(), String> {
        if agent.is_unauthorized(self.instant) {
            return Ok(());
        }
        let namespace = self.dice.below(NAMESPACES.len());
        let namespace = (namespace..)
            .map(|it| it % NAMESPACES.len())
            .take(NAMESPACES.len())
            .find(|it| agent.tries(*it, self) && !agent.is_denied(*it, self));
        let Some((namespace, owner)) = namespace.zip(agent.held.clone()) else { return Ok(()) };
        let write = &self.plans.writes[namespace];
        let request = Some(write);
        let mut ticket = match agent.custody.begin(request, &write.name, self.instant) {
            Ok(ticket) => Some(ticket),
            Err(refusal) if agent.is_unrestricted && owner.name().is_none() => {
                return Err(format!("pod {uid} is unsharded and unfenced, and is refused: {refusal}"));
            }
            Err(refusal) => {
                let is_lapse = refusal == Refusal::LeaseLapsed;
                *(if is_lapse { &mut self.tally.writes_lapsed } else { &mut self.tally.writes_fenced }) += 1;
                return Ok(());
            }
        };
        self.check_write(uid, namespace, &owner)?;
        self.tally.writes_without_lease += u64::from(agent.writes_without_lease(self.instant));

        let delay = if self.fails(25) { self.dice.below(REQUEST_TIMEOUT.as_secs() as usize + 1) } else { 0 };
        if let Some(abandoned) = ticket.take_if(|_| delay > 0 && self.fails(25)) {
            match self.sabotage {
                Some(Sabotage::NoDoubt) => agent.custody.end(abandoned),
                _ => agent.custody.abandon(abandoned, request, self.instant),
            };
        }
        if let Some(done) = ticket.take_if(|_| delay == 0) {
            agent.custody.end(done);
        } else {
            let applied_at = self.instant + Duration::from_secs(delay as u64);
            self.writes.push(Write { namespace, uid, owner, applied_at, ticket });
        }
        Ok(())
    }

    /// No write of another shard to the namespace is still to be applied, or could even be made.
    fn check_write(&self, uid: usize, namespace: usize, owner: &Holding) -> Result<(), String> {
        let pending =
            self.writes.iter().find(|it| it.namespace == namespace && it.owner.name() != owner.name());
        let able = || self.rivals(owner).find(|(_, it)| it.can_write(namespace, self)).map(|(uid, _)| uid);
        match pending.map(|it| it.uid).or_else(able) {
            Some(rival) => Err(format!(
                "{} has two writers: pod {rival}, and pod {uid} of {owner:?}",
                NAMESPACES[namespace]
            )),
            None => Ok(()),
        }
    }

    pub fn finish_writes(&mut self) {
        let now = self.instant;
        for write in self.writes.extract_if(.., |it| it.applied_at <= now) {
            if let Some((ticket, agent)) = write.ticket.zip(self.agents[write.uid].as_mut()) {
                agent.custody.end(ticket);
            }
        }
    }
}

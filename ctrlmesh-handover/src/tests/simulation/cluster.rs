//! The apiserver, the StatefulSet and kubelet, and the course of a run.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ctrlmesh_api::meshed_pod::{MeshedPod, Phase};
use ctrlmesh_api::pod::PodIdentity;
use k8s_openapi::jiff::Timestamp;

use super::agent::{Agent, Write};
use super::manager::Manager;
use super::plans::{Plan, Plans};
use super::{Dice, Sabotage};
use crate::holding::Holding;
use crate::lease::AgentLease;
use crate::report::{Orders, Report};

pub const WORKLOAD: &str = "StatefulSet/db";
const STORMY_ROUNDS: usize = 16;
const MOST_CALM_ROUNDS: usize = 60;

/// What the apiserver has of one pod. Its place in [`Cluster::records`] is its UID.
#[derive(Clone)]
pub struct Record {
    pub ordinal: usize,
    pub pod: Option<Rc<MeshedPod>>,
    /// With its version.
    pub lease: Option<(u64, Rc<AgentLease>)>,
}

/// A request about one pod, which may arrive at any later time.
#[derive(Clone)]
pub enum Message {
    /// It is applied only to this version of the Lease, or where there is none.
    Orders(Option<u64>, Orders),
    Renewal(u64, Box<Report>, Timestamp),
    DeleteLease(u64),
    DeletePod,
}

/// How often the runs have met the cases that they are for.
#[derive(Debug, Default)]
pub struct Tally {
    pub changes_in_mid_move: u64,
    pub manager_crashes: u64,
    pub agent_crashes: u64,
    pub late_messages: u64,
    pub writes_fenced: u64,
    pub writes_lapsed: u64,
    pub writes_without_lease: u64,
    pub switches: u64,
    pub replacements: u64,
}

impl Tally {
    pub fn rarest(&self) -> u64 {
        let faults = [self.changes_in_mid_move, self.manager_crashes, self.agent_crashes, self.late_messages];
        let effects = [self.writes_fenced, self.writes_lapsed, self.switches, self.replacements];
        faults.into_iter().chain(effects).min().unwrap()
    }
}

pub struct Cluster<'a> {
    pub plans: &'a Plans,
    pub plan: &'a Plan,
    /// Every plan of the run so far. A manager whose watch has stalled may be following any.
    pub history: Vec<&'a Plan>,
    pub dice: Dice,
    pub sabotage: Option<Sabotage>,
    pub tally: &'a mut Tally,
    pub is_stormy: bool,
    /// Whether no plan of this run is `Live`.
    pub only_restarts: bool,
    pub now: Timestamp,
    pub instant: Instant,
    pub records: Vec<Record>,
    /// By UID. `None` once the pod's containers have ended.
    pub agents: Vec<Option<Agent>>,
    pub writes: Vec<Write>,
    /// Each holding that a pod has started with.
    pub started: Vec<Holding>,
    pub version: u64,
    replicas: usize,
    /// Whether it prints each round.
    is_narrated: bool,
    delayed: Vec<(usize, Message)>,
}

impl<'a> Cluster<'a> {
    pub fn run(
        plans: &'a Plans,
        seed: u64,
        sabotage: Option<Sabotage>,
        is_narrated: bool,
        tally: &'a mut Tally,
    ) -> Result<(), String> {
        let mut dice = Dice(seed);
        let (has_lock, liveness) = (dice.percent(70), [0, 0, 100, 100, 50][dice.below(5)]);
        let pick = |dice: &mut Dice| plans.pick(has_lock, dice.percent(liveness), dice);
        let plan = pick(&mut dice);
        let mut cluster = Self {
            plans,
            plan,
            history: vec![plan],
            dice,
            sabotage,
            tally,
            is_stormy: false,
            only_restarts: liveness == 0,
            now: Timestamp::UNIX_EPOCH,
            instant: Instant::now(),
            records: Vec::new(),
            agents: Vec::new(),
            writes: Vec::new(),
            started: Vec::new(),
            version: 0,
            replicas: plan.pods.len(),
            is_narrated,
            delayed: Vec::new(),
        };
        let mut leader = Manager::start(&cluster);
        cluster.calm(&mut leader)?;

        cluster.is_stormy = true;
        let mut deposed = Manager::start(&cluster);
        for round in 0..STORMY_ROUNDS {
            if round == 1 || cluster.dice.percent(10) {
                cluster.tally.changes_in_mid_move += u64::from(round > 1 && !cluster.is_settled());
                cluster.plan = pick(&mut cluster.dice);
                cluster.history.push(cluster.plan);
            }
            if cluster.dice.percent(8) {
                cluster.tally.manager_crashes += 1;
                deposed = std::mem::replace(&mut leader, Manager::start(&cluster));
            }
            if cluster.dice.percent(10) {
                deposed.pass(&mut cluster);
            }
            cluster.round(&mut leader)?;
            let seconds = [1, 1, 2, 5, 12, 24][cluster.dice.below(6)];
            cluster.wait(seconds);
        }
        cluster.is_stormy = false;
        cluster.calm(&mut leader)
    }

    fn calm(&mut self, manager: &mut Manager<'a>) -> Result<(), String> {
        for _ in 0..MOST_CALM_ROUNDS {
            let before = self.version;
            self.round(manager)?;
            if self.is_settled() {
                return Ok(());
            }
            self.wait(if self.version == before { 24 } else { 2 });
        }
        Err(format!("the pods never reach {:?}", self.plan.pods))
    }

    fn round(&mut self, manager: &mut Manager<'a>) -> Result<(), String> {
        self.keep_replicas();
        manager.pass(self);
        for (uid, message) in std::mem::take(&mut self.delayed) {
            if self.fails(70) { self.delayed.push((uid, message)) } else { _ = self.apply(uid, message) }
        }
        let outcome = (0..self.agents.len()).try_for_each(|uid| self.run_pod(uid));
        if self.is_narrated {
            self.narrate();
        }
        outcome
    }

    fn narrate(&self) {
        println!("{} s: the plan is {:?}", self.now.as_second(), self.plan.pods);
        for (uid, Record { ordinal, pod, lease }) in self.records.iter().enumerate() {
            let Some((_, lease)) = lease else { continue };
            let state =
                pod.as_ref().map_or("gone", |pod| if pod.is_terminating { "terminating" } else { "there" });
            let progress = lease.report.as_ref().map(|report| &report.handover);
            let renewed = lease.renewed.as_second();
            println!(
                "  pod {uid}, db-{ordinal}, {state}, renewed at {renewed}: {progress:?} {:?}",
                lease.orders
            );
        }
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.instant += Duration::from_secs(seconds);
        self.finish_writes();
    }

    /// Whether something goes wrong that does so with this chance.
    pub fn fails(&mut self, percent: usize) -> bool {
        self.is_stormy && self.dice.percent(percent)
    }

    /// Whether just the plan's pods run, and each can write to all of its shard.
    fn is_settled(&self) -> bool {
        let running =
            || self.agents.iter().zip(&self.records).filter_map(|(agent, it)| Some((agent.as_ref()?, it)));
        running().count() == self.plan.pods.len()
            && running().all(|(agent, record)| {
                record.pod.as_ref().is_some_and(|pod| !pod.is_terminating)
                    && self.plan.pods.get(record.ordinal).is_some_and(|planned| agent.serves(planned, self))
            })
    }

    /// The workload is scaled some time after the root is edited.
    fn keep_replicas(&mut self) {
        if !self.fails(60) {
            self.replicas = self.plan.pods.len();
        }
        for uid in 0..self.records.len() {
            if self.records[uid].ordinal >= self.replicas {
                self.apply(uid, Message::DeletePod);
            }
        }
        for ordinal in 0..self.replicas {
            if self.records.iter().all(|it| it.ordinal != ordinal || it.pod.is_none()) {
                let pod = MeshedPod {
                    identity: PodIdentity { name: format!("db-{ordinal}"), ..PodIdentity::default() },
                    owner: Some(Default::default()),
                    ..MeshedPod::default()
                };
                self.records.push(Record { ordinal, pod: Some(Rc::new(pod)), lease: None });
                self.agents.push(Some(Agent::new(self.instant)));
            }
        }
    }

    pub fn mark_running(&mut self, uid: usize) {
        if let Some(pod) = self.records[uid].pod.as_mut().map(Rc::make_mut) {
            (pod.phase, pod.is_ready) = (Phase::Running, true);
        }
    }

    /// Returns whether its sender hears that it was applied.
    pub fn send(&mut self, uid: usize, message: Message) -> bool {
        if !self.fails(20) {
            return self.apply(uid, message);
        }
        let (is_applied, comes_later) = (self.dice.percent(50), self.dice.percent(50));
        if comes_later {
            self.tally.late_messages += 1;
            self.delayed.push((uid, message.clone()));
        }
        is_applied && self.apply(uid, message) && comes_later
    }

    fn apply(&mut self, uid: usize, message: Message) -> bool {
        let Record { pod, lease, ordinal } = &mut self.records[uid];
        let next = self.version + 1;
        match (message, lease.as_mut()) {
            (Message::Orders(None, orders), None) => {
                let (pod, workload) = (format!("db-{ordinal}"), Some(WORKLOAD.to_owned()));
                let made = AgentLease {
                    pod,
                    workload,
                    renewed: self.now,
                    orders: Some(orders),
                    ..Default::default()
                };
                *lease = Some((next, Rc::new(made)));
            }
            (Message::Orders(Some(read), orders), Some((version, lease))) if read == *version => {
                (*version, Rc::make_mut(lease).orders) = (next, Some(orders));
            }
            (Message::Renewal(read, report, sent), Some((version, lease))) if read == *version => {
                let lease = Rc::make_mut(lease);
                (*version, lease.report, lease.renewed) = (next, Some(*report), sent);
            }
            (Message::DeleteLease(read), Some((version, _))) if read == *version => *lease = None,
            (Message::DeletePod, _) if let Some(pod) = pod.as_mut().filter(|pod| !pod.is_terminating) => {
                Rc::make_mut(pod).is_terminating = true;
            }
            _ => return false,
        }
        self.version = next;
        true
    }
}

//! A manager: three watches that fall behind independently, and the real [`Board`].

use std::rc::Rc;

use ctrlmesh_api::lease::LEASE_DURATION;

use super::Sabotage;
use super::cluster::{Cluster, Message, Record, WORKLOAD};
use super::plans::Plan;
use crate::lease::AgentLease;
use crate::orders::{Fence, REQUEST_TIMEOUT};
use crate::planner::{Board, Course, Party, Target};

pub struct Manager<'a> {
    plan: &'a Plan,
    /// Their pods are as of one moment, and their Leases as of another.
    records: Vec<Record>,
    /// For how many more passes the watches on ShardingConfigs, pods and Leases are stalled.
    stalls: [usize; 3],
}

impl<'a> Manager<'a> {
    pub fn start(cluster: &Cluster<'a>) -> Self {
        Self { plan: cluster.plan, records: cluster.records.clone(), stalls: [0; 3] }
    }

    pub fn pass(&mut self, cluster: &mut Cluster<'a>) {
        self.watch(cluster);
        for (uid, message) in self.decide(cluster) {
            cluster.tally.replacements += u64::from(matches!(message, Message::DeletePod));
            cluster.send(uid, message);
            // It crashes, or runs out of time, between two writes.
            if cluster.fails(5) {
                return;
            }
        }
    }

    fn watch(&mut self, cluster: &mut Cluster<'a>) {
        for stall in &mut self.stalls {
            *stall = if cluster.fails(8) { 1 + cluster.dice.below(6) } else { stall.saturating_sub(1) };
        }
        if self.stalls[0] == 0 {
            self.plan = cluster.plan;
        }
        let unseen = cluster.records.iter().skip(self.records.len());
        self.records.extend(unseen.map(|it| Record { ordinal: it.ordinal, pod: None, lease: None }));
        for (seen, real) in self.records.iter_mut().zip(&cluster.records) {
            if self.stalls[1] == 0 {
                seen.pod.clone_from(&real.pod);
            }
            if self.stalls[2] == 0 {
                seen.lease.clone_from(&real.lease);
            }
            if cluster.sabotage == Some(Sabotage::TrustedSilence)
                && let Some((_, lease)) = &mut seen.lease
                && cluster.now >= lease.renewed + LEASE_DURATION + REQUEST_TIMEOUT
                && let AgentLease { report: Some(report), orders: Some(orders), .. } = Rc::make_mut(lease)
            {
                (report.handover.serial, report.handover.drained) = (orders.serial, true);
            }
        }
    }

    fn decide(&self, cluster: &mut Cluster<'a>) -> Vec<(usize, Message)> {
        let is_known = |it: &Record| {
            it.pod.is_some() || it.lease.is_some() && cluster.sabotage != Some(Sabotage::TrustedDeletion)
        };
        let uids: Vec<_> = (0..self.records.len()).filter(|&uid| is_known(&self.records[uid])).collect();
        let is_hasty = cluster.is_stormy && cluster.sabotage == Some(Sabotage::NoRequestTimeout);
        let board = Board {
            parties: uids.iter().map(|&uid| self.party(&self.records[uid])).collect(),
            unmeshed: Vec::new(),
            planned: self.plan.shards.clone(),
            now: if is_hasty { cluster.now + REQUEST_TIMEOUT } else { cluster.now },
            atlas: cluster.plans.atlas.clone(),
        };
        let uid_of = |is_it: &dyn Fn(&Party<'_>) -> bool| uids[board.parties.iter().position(is_it).unwrap()];
        let version = |uid: usize| self.records[uid].lease.as_ref().map(|(version, _)| *version);

        let mut messages = Vec::new();
        for (&uid, party) in uids.iter().zip(&board.parties) {
            let Some((lease, version)) = party.lease.zip(version(uid)) else { continue };
            if lease.is_spent(party.pod, board.now) {
                messages.push((uid, Message::DeleteLease(version)));
            }
            if let Some(agent) = cluster.agents[uid].as_mut().filter(|_| !lease.is_live(board.now)) {
                agent.is_overlooked = true;
            }
            if let Some(agent) = cluster.agents[uid].as_mut() {
                agent.is_fenced_at_once |= is_fenced_at_once(&board, party);
            }
        }
        for (party, orders) in board.new_orders() {
            let uid = uid_of(&|it| std::ptr::addr_eq(it, party));
            messages.push((uid, Message::Orders(version(uid), orders)));
        }
        for pod in board.pods_to_replace() {
            messages.push((uid_of(&|it| it.pod.is_some_and(|it| std::ptr::eq(it, pod))), Message::DeletePod));
        }
        messages
    }

    fn party<'r>(&self, record: &'r Record) -> Party<'r> {
        let (pod, lease) = (record.pod.as_deref(), record.lease.as_ref().map(|(_, lease)| &**lease));
        let mut party =
            Party { pod, lease, workload: Some(WORKLOAD.to_owned()), target: Target::Nothing(String::new()) };
        if pod.is_none() {
            let keeps =
                party.held().and_then(|held| self.plan.shards.iter().find(|it| it.name() == held.name()));
            party.target = Target::Unclear { why: String::new(), keeps: keeps.cloned() };
        } else if let Some(planned) = self.plan.pods.get(record.ordinal) {
            party.target = Target::Hold(planned.clone());
        }
        party
    }
}

/// Whether a pod that has started is on its way out, or has had more changes in one move than its orders can list.
fn is_fenced_at_once(board: &Board<'_>, party: &Party<'_>) -> bool {
    board.course(party).is_some_and(|course| {
        party.is_leaving()
            || !matches!(course, Course::Keep(_) | Course::Switch(_))
            || matches!(party.fence(), Fence::Keeping(all) if all.len() == Fence::MOST_KEPT)
    })
}

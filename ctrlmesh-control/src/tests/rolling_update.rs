//! A model of Kubernetes' Deployment controller and kubelet, whose steps interleave with the manager's at random.

use std::collections::BTreeMap;

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_handover::report::AgentReport;
use ctrlmesh_policy::assignment::ShardAssignment;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

struct DeploymentSimulation {
    namespace: NamespaceSnapshot,
    replicas: usize,
    /// The sizes of the ReplicaSets of revisions 1 and 2.
    sizes: [usize; 2],
    made: usize,
    is_update_broken: bool,
}

impl DeploymentSimulation {
    fn new(shards: usize, each: usize, lock: Option<&str>) -> Self {
        let auto = json!({"shardingSize": shards, "everyShardReplicas": each});
        let root = json!({"prefix": "db", "targetDeployment": "db", "auto": auto, "resourceSelector": every_resource()});
        let mut namespace = NamespaceSnapshot::of(&[]);
        namespace
            .shards
            .push(observed("root", json!({"root": root, "controller": {"leaderElectionName": lock}})));
        let revisions = [("db-v1".into(), 1), ("db-v2".into(), 2)].into();
        namespace
            .workloads
            .insert("root".into(), WorkloadSummary { revisions, ..WorkloadSummary::default() });
        let replicas = shards * each;
        let mut cluster =
            Self { namespace, replicas, sizes: [replicas, 0], made: 0, is_update_broken: false };
        (0..4 * replicas).for_each(|pick| [0, 1, 2].into_iter().for_each(|actor| cluster.step(actor, pick)));
        cluster
    }

    fn step(&mut self, actor: u8, pick: usize) {
        match actor {
            0 => self.replica_sets(),
            1 => self.manager(),
            2 => self.kubelet(pick),
            _ => self.deployment(),
        }
    }

    fn staying(&self, set: usize) -> Vec<MeshedPod> {
        let pods = self.namespace.pods.iter().filter(|it| it.owner == pod(set as u64 + 1, 0).owner);
        pods.filter(|it| !it.is_terminating).cloned().collect()
    }

    /// With maxSurge 1 and maxUnavailable 0, which is the default up to three replicas and the hardest case.
    fn deployment(&mut self) {
        let ready = self.staying(1).iter().filter(|it| it.is_ready).count();
        if self.sizes[0] + self.sizes[1] <= self.replicas && self.sizes[1] < self.replicas {
            self.sizes[1] += 1;
        } else if self.sizes[0] + ready > self.replicas {
            self.sizes[0] -= 1;
        }
    }

    fn replica_sets(&mut self) {
        for set in 0..2 {
            let pods = self.staying(set);
            if pods.len() < self.sizes[set] {
                self.made += 1;
                self.namespace.pods.push(pod(set as u64 + 1, self.made));
            } else if pods.len() > self.sizes[set] {
                self.terminate(&pods.iter().rev().min_by_key(|it| it.is_ready).unwrap().uid);
            }
        }
    }

    fn terminate(&mut self, uid: &str) {
        self.namespace.pods.iter_mut().filter(|it| it.uid == uid).for_each(|it| it.is_terminating = true);
    }

    fn manager(&mut self) {
        let status = self.namespace.shard_statuses().remove(0).1;
        self.namespace.shards[0].resource.status = Some(status);
        if let Some(pod) = self.namespace.pod_to_retire(&self.namespace.shards[0].resource) {
            self.terminate(&pod.uid.clone());
        }
    }

    fn kubelet(&mut self, pick: usize) {
        let index = pick % self.namespace.pods.len();
        let pod = self.namespace.pods[index].clone();
        if pod.is_terminating {
            self.namespace.pods.remove(index);
            self.namespace.leases.remove(&pod.uid);
        } else if self.namespace.report(&pod).is_none_or(|report| report.shard.is_none()) {
            let report = match self.namespace.assignments().nth(index).unwrap().1 {
                ShardAssignment::Shard { name, .. } => version(&name),
                ShardAssignment::Undecided(reason) => {
                    AgentReport { not_ready: Some(reason), ..AgentReport::default() }
                }
                ShardAssignment::Unsharded => panic!("{} would be unsharded", pod.name()),
            };
            let is_broken = self.is_update_broken && pod.replica_set() == Some("db-v2");
            self.namespace.pods[index].is_ready = report.shard.is_some() && !is_broken;
            self.namespace.receive_report(&pod, Some(report));
        }
    }

    /// How many agents hold each shard that any does.
    fn holders(&self) -> Vec<usize> {
        let mut counts = BTreeMap::<_, usize>::new();
        for shard in self.namespace.leases.values().filter_map(|it| it.report.as_ref()?.shard.as_ref()) {
            *counts.entry(shard).or_default() += 1;
        }
        counts.into_values().collect()
    }

    /// Takes `steps`, then lets every actor have its turns, and calls `check` after each step.
    fn run(&mut self, steps: Vec<(u8, usize)>, check: impl Fn(&Self)) {
        let turns =
            (0..12 * self.replicas * self.replicas).flat_map(|pick| (0..4).map(move |actor| (actor, pick)));
        for (actor, pick) in steps.into_iter().chain(turns) {
            self.step(actor, pick);
            check(self);
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<(u8, usize)>> {
    prop::collection::vec((0..4_u8, 0..64_usize), 0..300)
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn it_completes_with_every_shard_full(shards in 1..=3_usize, each in 1..=2_usize, elects: bool, steps in steps()) {
        let mut cluster = DeploymentSimulation::new(shards, each, elects.then_some("lock"));
        assert_eq!(cluster.holders(), vec![each; shards]);
        cluster.run(steps, |cluster| assert!(elects || cluster.holders().iter().all(|count| *count <= each)));
        assert_eq!(cluster.namespace.pods, cluster.staying(1));
        assert_eq!(cluster.holders(), vec![each; shards]);
    }

    #[test]
    fn a_broken_revision_takes_one_slot_and_no_more(shards in 2..=3_usize, steps in steps()) {
        let mut cluster = DeploymentSimulation { is_update_broken: true, ..DeploymentSimulation::new(shards, 1, None) };
        cluster.sizes[1] = 2;
        cluster.run(steps, |_| {});
        assert_eq!(cluster.staying(0).iter().filter(|it| it.is_ready).count(), shards - 1);
    }
}

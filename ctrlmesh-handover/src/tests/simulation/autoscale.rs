//! The runs in which nobody edits the root. An autoscaler scales the StatefulSet, and the shards follow.

use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_api::root::scaling::{self, ObservedWorkload};
use serde_json::json;

use super::cluster::{CaseCounts, SimulatedCluster, StoredPod};
use super::layouts::{ShardLayout, ShardLayouts, WRITE_CASES};
use super::{OmittedSafeguard, SeededRng};

const RUNS: u64 = 1500;
const MAX_REPLICAS: usize = 5;

/// A root with `followReplicas`.
pub struct FollowingRoot<'a> {
    /// The root as it is stored, with its status.
    config: ShardingConfig,
    /// Its layout for each number of replicas, from zero on.
    layouts: &'a [ShardLayout],
}

impl SimulatedCluster<'_> {
    /// Lets a manager that has `seen` this layout and these `records` store the root's scaling status. Returns whether
    /// it has done so. Its write fails if the root has changed since.
    pub(super) fn follow_replicas(&mut self, seen: &ShardLayout, records: &[StoredPod]) -> bool {
        let Some(root) = self.following.as_mut().filter(|_| std::ptr::eq(seen, self.layout)) else {
            return false;
        };
        let runs = |ordinal: &u32| {
            records.iter().filter(|it| it.ordinal == *ordinal as usize).any(|it| {
                it.pod.as_ref().is_some_and(|pod| !pod.is_terminating)
                    && it.lease.as_ref().is_some_and(|(_, it)| it.report.is_some() && it.is_live(self.now))
            })
        };
        let before = root.config.scaling_status().unwrap().clone();
        let running = before.replicas + (before.replicas..).take_while(runs).count() as u32;
        // It does not wait for a handover to end, which only makes the runs harder.
        let workload = ObservedWorkload { replicas: self.replicas as u32, running, ..Default::default() };
        let after = scaling::advance(&root.config, workload, self.now).unwrap();
        assert!(after.replicas <= workload.replicas, "a shard has no replica");
        if after == before {
            return false;
        }
        self.counts.scale_outs += u64::from(before.replicas > 0 && after.replicas > before.replicas);
        self.counts.scale_ins += u64::from(after.replicas < before.replicas);
        self.layout = &root.layouts[after.replicas as usize];
        self.history.push(self.layout);
        root.config.status.as_mut().unwrap().root.as_mut().unwrap().scaling = Some(after);
        true
    }
}

fn run(
    layouts: &ShardLayouts,
    seed: u64,
    omitted: Option<OmittedSafeguard>,
    is_printed: bool,
    counts: &mut CaseCounts,
) -> Result<(), String> {
    let mut rng = SeededRng(seed);
    let (has_lock, is_live) = (rng.percent(70), rng.percent(50));
    let by_replicas = layouts.with(has_lock, is_live);
    let first = &by_replicas[1 + rng.below(MAX_REPLICAS)];
    let mut cluster = SimulatedCluster::new(layouts, first, rng, counts);
    cluster.following = Some(FollowingRoot { config: first.root.clone().unwrap(), layouts: by_replicas });
    (cluster.omitted, cluster.only_restarts, cluster.is_printed) = (omitted, !is_live, is_printed);
    cluster.disrupt(|cluster, round| {
        // It stays at zero for a round at a time, and not in the last ones, so that there are pods to settle.
        if round == 1 || cluster.replicas == 0 || cluster.rng.percent(20) {
            cluster.counts.changes_in_mid_move += u64::from(round > 1 && !cluster.is_settled());
            cluster.replicas = cluster.rng.below(MAX_REPLICAS + 1).max(usize::from(round > 10));
        }
    })
}

/// Stops at the first run that goes wrong, and prints its rounds.
fn simulate(omitted: Option<OmittedSafeguard>) -> Result<CaseCounts, String> {
    let cases = [(0, 1, 0), (2, 2, 1), (5, 1, 2), (8, 1, 0), (9, 1, 0)].map(|(case, each, canary_pods)| {
        let auto = json!({"followReplicas": true, "everyShardReplicas": each});
        let (case, canary) =
            (&WRITE_CASES[case], json!({"replicas": canary_pods, "inNamespaces": ["trial"]}));
        ShardLayouts::of(case, |lock, handover| {
            let root = case.root(lock, handover, &auto, &canary);
            (0..=MAX_REPLICAS as u32)
                .map(|replicas| ShardLayout::of(root.clone().scaled_to(replicas)))
                .collect()
        })
    });
    let mut counts = CaseCounts::default();
    for seed in 0..RUNS {
        let layouts = &cases[seed as usize % cases.len()];
        if let Err(fault) = run(layouts, seed, omitted, false, &mut counts) {
            let _ = run(layouts, seed, omitted, omitted.is_none(), &mut counts);
            return Err(format!("seed {seed}: {fault}"));
        }
    }
    Ok(counts)
}

#[test]
fn under_an_autoscaler_no_object_has_two_writers_and_each_ends_up_with_one() {
    let counts = simulate(None).unwrap_or_else(|fault| panic!("{fault}"));
    println!("{counts:?}");
    let rarest = counts.rarest().min(counts.scale_outs).min(counts.scale_ins);
    assert!(rarest > RUNS / 10, "the runs hardly try some case: {counts:?}");
}

#[test]
fn a_pod_that_is_scaled_away_must_not_be_taken_to_have_stopped() {
    let fault = simulate(Some(OmittedSafeguard::TrustedDeletion)).map(drop).unwrap_err();
    assert!(fault.contains("two writers"), "{fault}");
}

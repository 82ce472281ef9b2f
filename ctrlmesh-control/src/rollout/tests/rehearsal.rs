//! A rehearsal comes before the first shard, and may hold the rollout.

use ctrlmesh_api::resource::{RehearsalResult, RehearsalStatus};

use super::*;

/// A cluster in which the plan of `v2` has been running for a while.
fn rehearsing() -> RolloutSimulation {
    let mut sim = RolloutSimulation::new(WorkloadKind::StatefulSet, json!({"rehearsal": {}}));
    sim.set_image("v2");
    sim.run(60);
    assert!(sim.status().is_rehearsing() && sim.shards_that_ran("v2").is_empty());
    sim
}

fn held() -> RolloutSimulation {
    let mut sim = rehearsing();
    let (result, reason) = (RehearsalResult::Held, Some("it would delete".to_owned()));
    sim.inputs.rehearsal = Some(RehearsalStatus { result, delete: 3, reason, ..Default::default() });
    sim.run(900);
    assert!(sim.status().is_held_by_rehearsal() && sim.shards_that_ran("v2").is_empty());
    assert!(sim.status().message.contains("it would delete") && sim.reasons().contains(&"AwaitingApproval"));
    sim.inputs.rehearsal = None;
    sim
}

#[test]
fn one_that_passes_lets_the_rollout_go_on() {
    let mut sim = rehearsing();
    sim.command(RolloutAction::Promote(REHEARSAL.into()), "v2");
    sim.run(10);
    assert!(sim.status().is_rehearsing(), "it was approved before it had a result");
    sim.inputs.rehearsal = Some(RehearsalStatus { result: RehearsalResult::Passed, ..Default::default() });
    sim.until_all_run("v2");
}

#[test]
fn one_that_holds_waits_for_a_person() {
    for action in [RolloutAction::Promote(REHEARSAL.into()), RolloutAction::PromoteFully] {
        let mut sim = held();
        sim.command(action, "v2");
        sim.until_all_run("v2");
    }
    let mut sim = held();
    sim.command(RolloutAction::Abort, "v2");
    sim.until_phase(RolledBack);
    assert!(sim.shards_that_ran("v2").is_empty());
}

#[test]
fn each_revision_has_its_own() {
    let mut sim = held();
    sim.set_image("v3");
    sim.run(60);
    assert!(sim.status().is_rehearsing());
}

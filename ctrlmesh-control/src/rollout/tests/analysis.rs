//! What passes a check, and what fails one.

use ctrlmesh_api::resource::BreakerState;
use ctrlmesh_policy::breaker::RuleReport;
use ctrlmesh_wire::cluster::ClusterId;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::Value;

use super::*;

/// A cluster in which the image `v2`, which acts as `behaviour`, has begun its rollout.
fn trying(analysis: Value, behaviour: OperatorBehaviour) -> RolloutSimulation {
    let mut sim = RolloutSimulation::new(WorkloadKind::StatefulSet, json!({"analysis": analysis}));
    sim.behaviours.insert("v2".into(), behaviour);
    sim.set_image("v2");
    sim
}

#[test]
fn errors_fail_but_one_at_the_start_does_not() {
    let mut sim = trying(json!({}), |_| RequestCounts { requests: 10, errors: 1, ..NOTHING });
    assert_eq!(sim.failure(), "errorRate is 0.1 in shard db-0-canary, over its max of 0.05");
    trying(
        json!({}),
        |led| if led == 0 { RequestCounts { requests: 3, errors: 1, ..NOTHING } } else { NOTHING },
    )
    .until_all_run("v2");
}

#[test]
fn rates_are_held_to_those_of_a_stable_shard_whatever_its_size() {
    let range = json!({"metrics": [{"name": "writeRate", "min": 0.5, "max": 1.5}]});
    trying(range.clone(), GOOD).until_all_run("v2");
    let failure = trying(range.clone(), |_| RequestCounts { requests: 4, writes: 4, ..NOTHING }).failure();
    assert!(failure.starts_with("writeRate is 4 in shard db-0-canary, over"), "{failure}");
    let failure = trying(range, |_| RequestCounts { requests: 1, ..NOTHING }).failure();
    assert_eq!(failure, "writeRate is 0 in shard db-0-canary, under its min of 0.5");
}

#[test]
fn deletes_that_the_stable_revision_makes_too_are_no_failure() {
    let busy: OperatorBehaviour = |_| RequestCounts { requests: 5, writes: 5, deletes: 5, ..NOTHING };
    let mut sim = trying(json!({}), busy);
    sim.behaviours.insert("v1".into(), busy);
    sim.until_all_run("v2");

    let mut lone = RolloutSimulation::of(
        WorkloadKind::StatefulSet,
        json!({"auto": {"shardingSize": 1, "everyShardReplicas": 1}, "rollout": {}}),
    );
    lone.behaviours.extend([("v1".into(), busy), ("v2".into(), busy)]);
    lone.run(600);
    lone.set_image("v2");
    lone.until_all_run("v2");
}

#[test]
fn what_a_pod_did_is_not_forgotten_with_it() {
    let mut sim = trying(json!({}), DESTRUCTIVE);
    sim.until_phase(Analyzing);
    sim.behaviours.clear();
    sim.delete(&sim.pods_of(CANARY)[0].uid);
    assert!(sim.failure().starts_with("deleteRate is 8 "));
}

#[test]
fn a_shard_that_has_passed_is_still_measured() {
    let mut sim = trying(json!({}), GOOD);
    sim.until(|it| it.status().current_shard() == Some(SECOND));
    sim.namespace.pods.iter_mut().filter(|pod| pod.name() == "db-0").for_each(|pod| pod.restarts = 1);
    assert_eq!(sim.failure(), "restarts is 1 in shard db-0-canary, over its max of 0");
    sim.until_all_run("v1");
}

#[test]
fn a_breaker_counts_only_if_it_opened_during_the_rollout() {
    let mut sim = trying(json!({}), GOOD);
    let before = sim.namespace.now;
    sim.until_phase(Analyzing);
    let open = |sim: &mut RolloutSimulation, since| {
        let (state, opened_at) = (BreakerState::Opened, Some(MicroTime(since)));
        let rule = RuleReport {
            breaker: "b".into(),
            rule: "r".into(),
            cluster: ClusterId::Home,
            state,
            audit_state: None,
            opened_at,
            reset: None,
        };
        let canary = sim.pods_of(CANARY).remove(0);
        sim.namespace.leases.get_mut(&canary.uid).unwrap().report.as_mut().unwrap().breakers = vec![rule];
    };
    open(&mut sim, before);
    sim.until(|it| it.status().checks.passed == 1);
    let now = sim.namespace.now;
    open(&mut sim, now);
    assert_eq!(sim.failure(), "openBreakers is 1 in shard db-0-canary, over its max of 0");
}

#[test]
fn no_data_is_never_a_pass() {
    let query = json!({"metrics": [{"name": "lag", "max": 1, "query": "lag"}]});
    for (analysis, behaviour, answer, expected) in [
        (
            json!({}),
            (|_| NOTHING) as OperatorBehaviour,
            Ok(vec![]),
            "errorRate has no data in shard db-0-canary: no request",
        ),
        (
            json!({"minWrites": 100_000}),
            GOOD,
            Ok(vec![]),
            "minWrites is 100000, and shard db-0-canary has made",
        ),
        (
            query.clone(),
            GOOD,
            Ok(vec![]),
            "lag has no data in shard db-0-canary: the query matches no series",
        ),
        (query.clone(), GOOD, Ok(vec![0.0, f64::NAN]), "the query gives NaN"),
        (query, GOOD, Err("it is down".to_owned()), "it is down"),
    ] {
        let mut sim = trying(analysis, behaviour);
        sim.prometheus = answer;
        let failure = sim.failure();
        assert!(failure.starts_with("no check passed in 600 s: ") && failure.contains(expected), "{failure}");
        assert_eq!(sim.shards_that_ran("v2"), [CANARY]);
    }
}

#[test]
fn a_pod_that_never_reports_fails_the_rollout_and_costs_no_shard_its_leader() {
    let spec = json!({"auto": {"shardingSize": 2, "everyShardReplicas": 2}, "rollout": {"progressDeadlineSeconds": 90}});
    for kind in KINDS {
        let mut sim = RolloutSimulation::of(kind, spec.clone());
        sim.unschedulable.insert("v2".into());
        sim.set_image("v2");
        assert!(sim.failure().ends_with("its agent has not reported yet"));
        sim.until_all_run("v1");
        assert!(sim.replaced.iter().all(|(_, led)| !led));
    }
}

#[test]
fn a_query_is_filled_in_and_one_bad_check_is_tolerated() {
    let query = r#"lag{namespace="$namespace",pod=~"$pods",shard="$shard",revision="$revision"}[$interval]"#;
    let mut sim = trying(json!({"metrics": [{"name": "lag", "min": 0, "max": 1, "query": query}]}), GOOD);
    sim.prometheus = Ok(vec![0.5, 2.0]);
    sim.until(|it| it.status().checks.failed == 1);
    assert_eq!(sim.status().message, "lag is 2 in shard db-0-canary, over its max of 1");
    sim.prometheus = Ok(vec![0.5]);
    sim.until(|it| it.status().current_shard() == Some(FIRST) && it.status().checks.passed == 1);
    let asked = sim.asked.last().unwrap().replace("db-2|db-1", "db-1|db-2");
    let revision = revision("v2");
    assert_eq!(
        asked,
        format!(r#"lag{{namespace="ns",pod=~"db-1|db-2",shard="db-1-normal",revision="{revision}"}}[30s]"#)
    );
    assert_eq!(sim.status().checks.readings.len(), 5, "a query is added to the defaults");

    sim.prometheus = Ok(vec![-1.0]);
    assert_eq!(sim.failure(), "lag is -1 in shard db-1-normal, under its min of 0");
}

#[test]
fn time_without_a_manager_neither_passes_nor_fails() {
    let mut sim = trying(json!({}), GOOD);
    sim.until(|it| it.status().current_shard() == Some(FIRST));
    sim.has_manager = false;
    sim.run(3000);
    sim.has_manager = true;
    sim.until(|it| it.status().checks.passed == 1);
    assert_eq!(sim.status().current_shard(), Some(FIRST));
    sim.until_all_run("v2");
}

#[test]
fn no_check_passes_on_counts_from_the_moment_of_election() {
    let mut sim = trying(json!({"checkIntervalSeconds": 10, "checkPassedTimes": 1}), GOOD);
    sim.until_phase(Analyzing);
    sim.namespace.now += Duration::from_secs(10);
    let status = RolloutSnapshot::new(&sim.namespace, sim.root(), &sim.inputs).unwrap().advance().status;
    assert!(!status.checks.readings.is_empty() && status.current_shard() == Some(CANARY), "{status:?}");
}

#[test]
fn no_two_checks_rest_on_the_same_report() {
    let mut sim = trying(json!({"checkIntervalSeconds": 1, "checkPassedTimes": 5}), GOOD);
    sim.until_phase(Analyzing);
    sim.until(|it| it.status().checks.passed == 1);
    let mut later = sim.namespace.clone();
    later.now += Duration::from_secs(20);
    let unreported = RolloutSnapshot::new(&later, sim.root(), &sim.inputs).unwrap().advance().status;
    assert_eq!((unreported.phase, unreported.checks.passed), (Analyzing, 1));
    assert_eq!(sim.until(|it| it.status().checks.passed == 2), 10, "nor can they be any closer than reports");
}

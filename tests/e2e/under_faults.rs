//! One round of `cargo xtask e2e faults`, and proof that its audit fails when the agent misbehaves.
//!
//! The agent has no switch that breaks it. So these tests make the real filter misjudge, by giving it another shard
//! than the audit expects, and make writes repeat by a FaultInjection. Their writers would crowd other tests' watches
//! out of the shared cluster.

use std::fs;

use ctrlmesh_tests::chaos::{ChaosTest, ConsistencyViolation, Disruption, policy};
use ctrlmesh_tests::manifest::resource;
use ctrlmesh_tests::{Cluster, Result, Value, json};

#[tokio::test]
async fn no_informer_is_misled_and_no_write_is_repeated() -> Result<()> {
    let seed = Disruption::seed(Some(1))?;
    let mut chaos = ChaosTest::on_private_cluster(seed).await?;
    for fault in Disruption::schedule(seed, 1) {
        chaos.disrupt(fault).await?;
        chaos.write(0).await?;
        println!("after {fault:?}: {}", chaos.check());
    }
    chaos.finish().await?.ensure_consistent()
}

fn injected(verb: &str, mut fault: Value) -> Value {
    fault["name"] = verb.into();
    fault["match"] = json!({"resources": [{"resources": ["configmaps"], "verbs": [verb]}]});
    resource("FaultInjection", verb, json!({"httpFault": [fault]}))
}

#[tokio::test]
async fn the_audit_catches_a_filter_that_keeps_too_much() -> Result<()> {
    let leaky = |shard| policy(&[shard, 0], &[]);
    let mut chaos = ChaosTest::start(&Cluster::start().await?, 1, leaky).await?;
    chaos.until("a violation is found", |check| check.ensure_consistent().is_err()).await?;
    assert_eq!(
        chaos.finish().await?.violations(),
        [ConsistencyViolation::ForeignObject, ConsistencyViolation::WrongCache]
    );
    Ok(())
}

#[tokio::test]
async fn the_audit_catches_a_filter_that_drops_too_much() -> Result<()> {
    let mut chaos = ChaosTest::start(&Cluster::start().await?, 1, |shard| policy(&[shard], &[])).await?;
    let pod = chaos.pod(0);
    pod.agent().kill();
    fs::remove_file(pod.state_dir().join("shard.json"))?;
    // The relist turns what is dropped into deletions.
    pod.write_policy(policy(&[1], &[injected("watch", json!({"watch": {"expireAfter": "100ms"}}))]))?;
    pod.agent().start().await?;
    chaos
        .until("a deletion is false", |check| {
            check.violations().contains(&ConsistencyViolation::FalseDeletion)
        })
        .await
}

#[tokio::test]
async fn the_audit_catches_a_write_that_is_sent_again() -> Result<()> {
    let cluster = Cluster::start().await?;
    for verb in ["create", "patch"] {
        let invitation =
            injected(verb, json!({"abort": {"httpStatus": 429, "afterCommit": true, "percent": 5}}));
        let inviting = |shard| policy(&[shard], std::slice::from_ref(&invitation));
        let mut chaos = ChaosTest::start(&cluster, 1, inviting).await?;
        chaos.until("a violation is found", |check| check.ensure_consistent().is_err()).await?;
        assert_eq!(chaos.check().violations(), [ConsistencyViolation::AppliedTwice], "{verb}");
    }
    Ok(())
}

//! Ten minutes of work that destroys nothing of a user's do not open the breaker of "Stop mass deletion".

use std::time::Duration;

use anyhow::ensure;
use ctrlmesh_tests::{Cluster, Result, json, progress};
use tokio::time::{Instant, sleep_until};

use super::deployment::Deployment;
use super::kubelet::running_pods;
use super::state::ObjectSnapshot;
use super::subjects::{ControllerManager, JavaOperatorSdk, Kopf, OperatorUnderTest};
use super::{audit, documented, text};

const ROUND: Duration = Duration::from_secs(20);
const ROUNDS: u32 = 30;

/// Each operator has one pod, so that a single bucket pays for all of its work.
#[tokio::test]
async fn stays_closed_through_ten_minutes_of_ordinary_work() -> Result<()> {
    let cluster = Cluster::start().await?;
    let _manager = cluster.manager().await?;
    let operators = async {
        tokio::try_join!(
            work::<ControllerManager>(&cluster),
            work::<Kopf>(&cluster),
            work::<JavaOperatorSdk>(&cluster),
        )
    };
    let ((_workloads, rolled), (_sites, checked), _databases) =
        running_pods(&cluster.admin(), operators).await?;

    // Otherwise a breaker that counted every delete would have stayed closed too.
    let bucket =
        &documented("recipes/stop-mass-deletion.md", "careful")?["spec"]["rateLimitings"][0]["bucket"];
    assert_eq!(bucket["interval"], "1m");
    let minutes = (ROUND * ROUNDS).as_secs() / 60;
    let allowance =
        bucket["burst"].as_u64().zip(bucket["limit"].as_u64()).map(|(burst, limit)| burst + limit * minutes);
    assert!(
        allowance.is_some_and(|it| rolled > it),
        "{rolled} pods were deleted, and {allowance:?} are allowed"
    );
    assert_eq!(checked, u64::from(ROUNDS) * 2);
    Ok(())
}

/// Creates and then updates an application in each round. Returns the operator, which keeps running for the
/// others' sake, and how many pods it has deleted.
async fn work<S: OperatorUnderTest>(cluster: &Cluster) -> Result<(Deployment, u64)> {
    let admin = cluster.admin().connect().await?;
    let mut deployment = Deployment::install::<S>(cluster).await?;
    let mut breaker = documented("recipes/stop-mass-deletion.md", "careful")?;
    breaker["metadata"]["namespace"] = deployment.namespace().into();
    admin.apply(breaker.clone()).await?;
    deployment.run_unsharded().await?;

    let start = Instant::now();
    for round in 1..=ROUNDS {
        let namespace = cluster.namespace("team").await?;
        for version in [1, 2] {
            for manifest in S::application(json!({"namespace": namespace, "name": "shop"}), version) {
                admin.apply(manifest).await?;
            }
            let settled = ObjectSnapshot::settled::<S>(&admin, std::slice::from_ref(&namespace)).await;
            ensure_closed(&deployment, text(&breaker["metadata"]["name"])).await?;
            settled?;
        }
        sleep_until(start + ROUND * round).await;
    }
    deployment.ensure_running()?;
    let writes = audit::writes(cluster, &deployment.pods())?;
    let deleted = writes.iter().filter(|it| it.verb == "delete" && it.resource == "pods").count();
    progress(format!("{} has made {} writes, and deleted {deleted} pods", S::NAME, writes.len()));
    Ok((deployment, deleted as u64))
}

/// Fails unless the CircuitBreaker `name` is in force in every pod, and has refused nothing.
pub async fn ensure_closed(deployment: &Deployment, name: &str) -> Result<()> {
    let label = format!("breaker=\"{name}\"");
    for pod in deployment.pods() {
        ensure!(pod.metric("ctrlmesh_rule_burst", &[&label]).await? > 0, "{} has no such rule", pod.name());
        for metric in ["ctrlmesh_rule_open", "ctrlmesh_rule_refused_total"] {
            let value = pod.metric(metric, &[&label]).await?;
            ensure!(value == 0, "{metric} is {value} in {}", pod.name());
        }
    }
    Ok(())
}

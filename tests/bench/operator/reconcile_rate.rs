//! How many reconciles a second the shards of `by: Object` make in one namespace, when their workers are the limit.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ctrlmesh_tests::operator::OperatorProcess;
use ctrlmesh_tests::{Cluster, Pod, json};

use super::sync::{SYNCED, define_widgets};
use crate::figures::{MissedTargets, rounded};
use crate::sharded_pods;

const OBJECTS: usize = 1000;
/// What each reconcile waits for, as if for a cloud's API. The operator has one worker.
const RECONCILE_DELAY: &str = "50ms";
const MIN_SPEED_UP: f64 = 3.5;
const MAX_OVER_THE_MEAN: f64 = 1.2;

pub async fn run(targets: &mut MissedTargets) -> Result<()> {
    let cluster = Cluster::start().await?;
    let (admin, manager) = (cluster.admin().connect().await?, cluster.manager().await?);
    define_widgets(&admin).await?;
    for number in 0..OBJECTS {
        let metadata = json!({"namespace": "default", "name": format!("widget-{number}")});
        admin
            .create(
                json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": {}}),
            )
            .await?;
    }
    println!(
        "The example operator on {OBJECTS} Widgets in one namespace, with one worker that waits {RECONCILE_DELAY} for each\n"
    );
    println!("| Shards | Reconciles a second | Largest shard over the mean |\n|---|---|---|");
    let mut rates = Vec::new();
    for shards in [1, 4] {
        let mut spec = sharded_pods::root(shards, "Agent", &["widgets.example.com".to_owned()]);
        spec["root"]["auto"]["by"] = "Object".into();
        let (rate, counts) = reconcile_all(&sharded_pods::managed(&cluster, &spec).await?).await?;
        let over_the_mean = (counts.into_iter().max().unwrap_or(0) * shards) as f64 / OBJECTS as f64;
        targets.at_most("the largest shard by object, over the mean", over_the_mean, MAX_OVER_THE_MEAN);
        println!("| {shards} | {} | {} |", rounded(rate), rounded(over_the_mean));
        rates.push(rate);
    }
    targets.at_least("four shards' reconciles a second, over one's", rates[1] / rates[0], MIN_SPEED_UP);
    manager.kill();
    std::mem::forget(manager);
    Ok(())
}

/// The rate from the first worker's start to the last Widget's reconcile, and how many each pod has reconciled.
async fn reconcile_all(pods: &[Pod]) -> Result<(f64, Vec<usize>)> {
    let start = |pod: &Pod| {
        // No Widget has this signature yet.
        let signature = format!("{}/{}", pod.namespace(), pod.name());
        let mut command = pod.command("widget-operator-v1");
        OperatorProcess::start(command.env("POD_NAME", signature).env("RECONCILE_DELAY", RECONCILE_DELAY))
    };
    let operators = pods.iter().map(start).collect::<Result<Vec<_>>>()?;
    let (launched, mut began) = (Instant::now(), None);
    loop {
        let logs = Vec::from_iter(operators.iter().map(OperatorProcess::log));
        began = began.or(logs.iter().any(|it| it.contains(SYNCED)).then(Instant::now));
        let counts = Vec::from_iter(logs.iter().map(|it| it.matches("msg=reconciled").count()));
        let total: usize = counts.iter().sum();
        if let Some(began) = began.filter(|_| total >= OBJECTS) {
            let rate = OBJECTS as f64 / began.elapsed().as_secs_f64();
            ensure!(total == OBJECTS, "some Widgets were reconciled twice: {counts:?}");
            for operator in operators {
                operator.stop().await?;
                // To drop it would print its log.
                std::mem::forget(operator);
            }
            return Ok((rate, counts));
        }
        ensure!(launched.elapsed() < Duration::from_mins(5), "the operators have reconciled only {counts:?}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

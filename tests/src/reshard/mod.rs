//! The example operator goes through 1, 2, 5 and 3 shards under constant writes. The audit log shows who wrote when.
//!
//! Each function here fails if a handover was wrong. The undisturbed ones return the gaps: for how long each namespace
//! that moved had no writer. The scenario `reshard` runs them all, and only the benchmark holds the gaps to a limit.

mod history;
mod logs;
mod operator;
mod setup;
mod widgets;

use std::time::Duration;

use crate::{Node, Result, json};
use anyhow::ensure;
pub use ctrlmesh_api::resource::HandoverMode;
use k8s_openapi::jiff::Timestamp;

use self::HandoverMode::{Live, Restart};
use self::history::{WriteHistory, summary};
use self::logs::OperatorLogs;
pub use self::operator::ShardedOperator;
pub use self::setup::ReshardSetup;
use self::widgets::WidgetLoad;

const SHARD_COUNTS: [u32; 4] = [1, 2, 5, 3];
/// By how much [`with_a_slow_informer`] delays a relist.
pub const RELIST_DELAY: Duration = Duration::from_secs(10);
/// A silent agent's Lease and a request's timeout, less the time for which its last renewal may have been due.
const SILENT_POD_WAIT: Duration = Duration::from_secs(40 + 60 - 15);
/// client-go's pause before a relist doubles with each one, until it has gone this long without.
const BACKOFF_RESET: Duration = Duration::from_secs(120);

/// Reshards while the manager is killed twice and a leader is cut off from the apiserver.
pub async fn disrupted(setup: ReshardSetup) -> Result<()> {
    let mut silent_from = Timestamp::MAX;
    let history = run(setup, &SHARD_COUNTS, async |operator, widgets| {
        operator.reshard(2).await?;
        operator.finish(2, widgets).await?;

        // The first shard loses more than half of its namespaces, and never hears of it.
        let isolated = operator.isolate_leader(1).await?;
        silent_from = Timestamp::now();
        operator.reshard(5).await?;
        operator.until_waiting_for(&isolated.pod).await?;
        operator.kill_manager().await?;
        operator.until_reconciled(widgets, 5, |shard| shard != 1).await?;
        operator.reconnect(isolated).await?;
        operator.finish(5, widgets).await?;

        operator.reshard(3).await?;
        operator.kill_manager().await?;
        operator.finish(3, widgets).await
    })
    .await?;

    for it in history.moves.iter().filter(|it| it.shards == 5 && it.from == 1) {
        ensure!(
            it.at >= silent_from + SILENT_POD_WAIT,
            "{it:?} is too soon after its owner fell silent, at {silent_from}"
        );
    }
    Ok(())
}

/// Reshards undisturbed under `Restart`.
pub async fn under_restart() -> Result<Vec<Duration>> {
    run(plain(Restart), &SHARD_COUNTS, async |operator, widgets| {
        for shards in &SHARD_COUNTS[1..] {
            operator.reshard(*shards).await?;
            operator.finish(*shards, widgets).await?;
        }
        Ok(())
    })
    .await
    .map(|history| history.gaps())
}

/// Reshards undisturbed under `Live`. The operator also follows Secrets, which nobody writes.
pub async fn under_live() -> Result<Vec<Duration>> {
    let history = run(plain(Live), &SHARD_COUNTS, async |operator, widgets| {
        for shards in [2, 5] {
            operator.reshard(shards).await?;
            operator.finish(shards, widgets).await?;
        }
        // The first shard has relisted twice, and is about to gain for the first time.
        widgets.pause(BACKOFF_RESET).await?;
        operator.until_reconciled(widgets, 5, |_| true).await?;
        operator.reshard(3).await?;
        operator.finish(3, widgets).await
    })
    .await?;

    let most = history.secret_lists.values().map(Vec::len).max();
    ensure!(
        most == Some(SHARD_COUNTS.len()),
        "the first pod should list Secrets once for each plan, not {most:?} times"
    );
    Ok(history.gaps())
}

/// Goes from three shards to two under `Live`, with one informer's relist delayed. Writes must wait for it.
pub async fn with_a_slow_informer() -> Result<Vec<Duration>> {
    // Every namespace that moves goes to a pod that is running.
    let history = run(plain(Live), &[3, 2], async |operator, widgets| {
        let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]});
        operator
            .inject(json!({"delay": {"fixedDelay": format!("{RELIST_DELAY:?}")}, "resourceRules": [rule]}))
            .await?;
        operator.reshard(2).await?;
        operator.finish(2, widgets).await
    })
    .await?;

    for it in &history.moves {
        let relisted = history.secret_lists.get(&it.pod).and_then(|lists| lists.get(1));
        ensure!(
            relisted.is_some_and(|at| *at < it.at) && it.gap >= RELIST_DELAY,
            "{it:?} did not wait for {relisted:?}"
        );
    }
    ensure!(!history.moves.is_empty(), "no namespace moved");
    Ok(history.gaps())
}

/// Goes through 1, 4, 2 and 6 shards by scaling the workload alone.
pub async fn autoscaled(handover: HandoverMode, workload: &'static str) -> Result<()> {
    let setup = ReshardSetup { workload, follows_replicas: true, ..plain(handover) };
    let counts = [1, 4, 2, 6];
    run(setup, &counts, async |operator, widgets| {
        for shards in &counts[1..] {
            operator.autoscale(*shards, widgets).await?;
        }
        Ok(())
    })
    .await
    .map(drop)
}

fn plain(handover: HandoverMode) -> ReshardSetup {
    ReshardSetup {
        handover,
        workload: "StatefulSet",
        mode: "sidecar",
        replicas: 1,
        follows_replicas: false,
        by_object: false,
    }
}

/// Starts with the first of `shard_counts`, has `steps` go through the others, and checks what holds for every handover.
async fn run(
    setup: ReshardSetup,
    shard_counts: &[u32],
    steps: impl AsyncFnOnce(&ShardedOperator, &WidgetLoad) -> Result<()>,
) -> Result<WriteHistory> {
    let mut history = WriteHistory::default();
    Node::run(async |node| {
        let (operator, logs) =
            (ShardedOperator::install(node, setup, shard_counts[0]).await?, OperatorLogs::new(node)?);
        let widgets = WidgetLoad::create(node).await?;
        let done = async {
            operator.finish(shard_counts[0], &widgets).await?;
            steps(&operator, &widgets).await
        };
        tokio::select! {
            done = done => done?,
            failed = widgets.keep_writing() => failed?,
            failed = logs.keep_collecting() => failed?,
        }
        operator.until_reconciled(&widgets, shard_counts[shard_counts.len() - 1], |_| true).await?;

        history = WriteHistory::read(node, setup, &widgets.namespaces, shard_counts)?;
        println!("{}", summary(setup, &history));
        logs.until_one_shows_the_deletion_in(widgets.delete_one().await?).await?;
        no_deletion_was_false(setup, &history, &logs)
    })
    .await?;
    Ok(history)
}

/// Under `Live`, an informer misses what its shard has lost from its new list. No other false deletion is allowed.
fn no_deletion_was_false(setup: ReshardSetup, history: &WriteHistory, logs: &OperatorLogs) -> Result<()> {
    let mut real = 0;
    for (pod, shard) in &history.writers {
        for deletion in logs.deletions(pod)? {
            let was_lost =
                history.moves.iter().any(|it| it.from == *shard && it.namespace == deletion.namespace);
            let is_allowed = setup.handover == Live && was_lost;
            ensure!(!deletion.is_inferred || is_allowed, "a pod of shard {shard} saw {deletion:?}");
            real += usize::from(!deletion.is_inferred);
        }
    }
    ensure!(real == 1, "the operator was told of {real} deletions, and one Widget was deleted");
    Ok(())
}

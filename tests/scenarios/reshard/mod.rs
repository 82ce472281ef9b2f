//! The example operator goes through 1, 2, 5 and 3 shards under constant writes. The audit log is the judge.
//!
//! Needs: node, ctrlmesh:dev, widget-operator:v1

mod fleet;
mod history;
mod logs;
mod widgets;

use std::time::Duration;

use anyhow::ensure;
use ctrlmesh_tests::{Node, Result, json};
use k8s_openapi::jiff::Timestamp;

use self::Handover::{Live, Restart};
use self::fleet::Fleet;
use self::history::{History, percentile, summary};
use self::logs::Logs;
use self::widgets::Widgets;

const WALK: [u32; 4] = [1, 2, 5, 3];
/// For how long a moved namespace may be without a writer under `Live`, at the 95th percentile.
const LIVE_GAP: Duration = Duration::from_secs(5);
/// A silent agent's Lease and a request's timeout, less the time for which its last renewal may have been due.
const SILENCE: Duration = Duration::from_secs(40 + 60 - 15);
/// client-go's pause before a relist doubles with each one, until it has gone this long without.
const BACKOFF_RESET: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Handover {
    Restart,
    Live,
}

#[derive(Clone, Copy)]
struct Setup {
    handover: Handover,
    workload: &'static str,
    mode: &'static str,
    /// Pods in each shard.
    replicas: u32,
}

macro_rules! disrupted {
    ($($name:ident: $handover:expr, $workload:literal, $mode:literal, $replicas:literal;)+) => {$(
        #[tokio::test]
        async fn $name() -> Result<()> {
            disrupted(Setup { handover: $handover, workload: $workload, mode: $mode, replicas: $replicas }).await
        }
    )+};
}

// Followers cost the least where they have no sidecar.
disrupted! {
    restart_stateful_set_sidecar: Restart, "StatefulSet", "sidecar", 1;
    restart_stateful_set_node: Restart, "StatefulSet", "node", 2;
    restart_deployment_sidecar: Restart, "Deployment", "sidecar", 1;
    restart_deployment_node: Restart, "Deployment", "node", 1;
    live_stateful_set_sidecar: Live, "StatefulSet", "sidecar", 1;
    live_stateful_set_node: Live, "StatefulSet", "node", 1;
    live_deployment_sidecar: Live, "Deployment", "sidecar", 1;
    live_deployment_node: Live, "Deployment", "node", 2;
}

async fn disrupted(setup: Setup) -> Result<()> {
    let mut silent_from = Timestamp::MAX;
    let history = run(setup, &WALK, async |fleet, widgets| {
        fleet.reshard(2).await?;
        fleet.finish(2, widgets).await?;

        // The first shard loses more than half of its namespaces, and never hears of it.
        let cut = fleet.cut_off(1).await?;
        silent_from = Timestamp::now();
        fleet.reshard(5).await?;
        fleet.until_waiting_for(&cut.pod).await?;
        fleet.kill_manager().await?;
        fleet.until_reconciled(widgets, 5, |shard| shard != 1).await?;
        fleet.heal(cut).await?;
        fleet.finish(5, widgets).await?;

        fleet.reshard(3).await?;
        fleet.kill_manager().await?;
        fleet.finish(3, widgets).await
    })
    .await?;

    for it in history.moves.iter().filter(|it| it.shards == 5 && it.from == 1) {
        ensure!(
            it.at >= silent_from + SILENCE,
            "{it:?} is too soon after its owner fell silent, at {silent_from}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn gap_under_restart() -> Result<()> {
    run(plain(Restart), &WALK, async |fleet, widgets| {
        for shards in &WALK[1..] {
            fleet.reshard(*shards).await?;
            fleet.finish(*shards, widgets).await?;
        }
        Ok(())
    })
    .await
    .map(drop)
}

/// The operator also follows Secrets, which nobody writes.
#[tokio::test]
async fn gap_under_live() -> Result<()> {
    let history = run(plain(Live), &WALK, async |fleet, widgets| {
        for shards in [2, 5] {
            fleet.reshard(shards).await?;
            fleet.finish(shards, widgets).await?;
        }
        // The first shard has relisted twice, and is about to gain for the first time.
        widgets.rest(BACKOFF_RESET).await?;
        fleet.until_reconciled(widgets, 5, |_| true).await?;
        fleet.reshard(3).await?;
        fleet.finish(3, widgets).await
    })
    .await?;

    let most = history.secret_lists.values().map(Vec::len).max();
    ensure!(
        most == Some(WALK.len()),
        "the first pod should list Secrets once for each plan, not {most:?} times"
    );
    let gap = percentile(history.moves.iter().map(|it| it.gap), 95);
    ensure!(gap < LIVE_GAP, "the gap is {gap:?} at the 95th percentile");
    Ok(())
}

#[tokio::test]
async fn gap_with_a_slow_informer() -> Result<()> {
    const DELAY: Duration = Duration::from_secs(10);
    // Every namespace that moves goes to a pod that is running.
    let history = run(plain(Live), &[3, 2], async |fleet, widgets| {
        let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]});
        fleet.inject(json!({"delay": {"fixedDelay": format!("{DELAY:?}")}, "resourceRules": [rule]})).await?;
        fleet.reshard(2).await?;
        fleet.finish(2, widgets).await
    })
    .await?;

    for it in &history.moves {
        let relisted = history.secret_lists.get(&it.pod).and_then(|lists| lists.get(1));
        ensure!(
            relisted.is_some_and(|at| *at < it.at) && it.gap >= DELAY,
            "{it:?} did not wait for {relisted:?}"
        );
    }
    let gap = percentile(history.moves.iter().map(|it| it.gap), 95);
    ensure!(gap < DELAY + LIVE_GAP, "the gap is {gap:?} at the 95th percentile");
    Ok(())
}

fn plain(handover: Handover) -> Setup {
    Setup { handover, workload: "StatefulSet", mode: "sidecar", replicas: 1 }
}

/// Starts with the first of `plans`, has `story` go through the others, and checks what holds for every handover.
async fn run(
    setup: Setup,
    plans: &[u32],
    story: impl AsyncFnOnce(&Fleet, &Widgets) -> Result<()>,
) -> Result<History> {
    let mut history = History::default();
    Node::run(async |node| {
        let (fleet, logs) = (Fleet::install(node, setup, plans[0]).await?, Logs::new(node)?);
        let widgets = Widgets::create(node).await?;
        let told = async {
            fleet.finish(plans[0], &widgets).await?;
            story(&fleet, &widgets).await
        };
        tokio::select! {
            told = told => told?,
            failed = widgets.keep_writing() => failed?,
            failed = logs.keep_collecting() => failed?,
        }
        fleet.until_reconciled(&widgets, plans[plans.len() - 1], |_| true).await?;

        history = History::read(node, &widgets.namespaces, plans)?;
        println!("{}", summary(setup, &history));
        logs.until_one_shows_the_deletion_in(widgets.delete_one().await?).await?;
        no_deletion_was_false(setup, &history, &logs)
    })
    .await?;
    Ok(history)
}

/// Under `Live`, an informer misses what its shard has lost from its new list. That is the one licence.
fn no_deletion_was_false(setup: Setup, history: &History, logs: &Logs) -> Result<()> {
    let mut real = 0;
    for (pod, shard) in &history.writers {
        for deletion in logs.deletions(pod)? {
            let was_lost =
                history.moves.iter().any(|it| it.from == *shard && it.namespace == deletion.namespace);
            let is_licensed = setup.handover == Live && was_lost;
            ensure!(!deletion.is_inferred || is_licensed, "a pod of shard {shard} saw {deletion:?}");
            real += usize::from(!deletion.is_inferred);
        }
    }
    ensure!(real == 1, "the operator was told of {real} deletions, and one Widget was deleted");
    Ok(())
}

//! The example operator goes through 1, 2, 5 and 3 shards under constant writes. The audit log is the judge.
//!
//! Each function here fails if a handover was wrong. The undisturbed ones return the gaps: for how long each namespace
//! that moved had no writer. The scenario `reshard` runs them all, and only the benchmark holds the gaps to a limit.

mod fleet;
mod history;
mod logs;
mod setup;
mod widgets;

use std::time::Duration;

use crate::{Node, Result, json};
use anyhow::ensure;
pub use ctrlmesh_api::resource::Handover;
use k8s_openapi::jiff::Timestamp;

use self::Handover::{Live, Restart};
use self::fleet::Fleet;
use self::history::{History, summary};
use self::logs::Logs;
pub use self::setup::Setup;
use self::widgets::Widgets;

const WALK: [u32; 4] = [1, 2, 5, 3];
/// By how much [`with_a_slow_informer`] delays a relist.
pub const RELIST_DELAY: Duration = Duration::from_secs(10);
/// A silent agent's Lease and a request's timeout, less the time for which its last renewal may have been due.
const SILENCE: Duration = Duration::from_secs(40 + 60 - 15);
/// client-go's pause before a relist doubles with each one, until it has gone this long without.
const BACKOFF_RESET: Duration = Duration::from_secs(120);

/// Reshards while the manager is killed twice and a leader is cut off from the apiserver.
pub async fn disrupted(setup: Setup) -> Result<()> {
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

/// Reshards undisturbed under `Restart`.
pub async fn under_restart() -> Result<Vec<Duration>> {
    run(plain(Restart), &WALK, async |fleet, widgets| {
        for shards in &WALK[1..] {
            fleet.reshard(*shards).await?;
            fleet.finish(*shards, widgets).await?;
        }
        Ok(())
    })
    .await
    .map(|history| history.gaps())
}

/// Reshards undisturbed under `Live`. The operator also follows Secrets, which nobody writes.
pub async fn under_live() -> Result<Vec<Duration>> {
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
    Ok(history.gaps())
}

/// Goes from three shards to two under `Live`, with one informer's relist delayed. Writes must wait for it.
pub async fn with_a_slow_informer() -> Result<Vec<Duration>> {
    // Every namespace that moves goes to a pod that is running.
    let history = run(plain(Live), &[3, 2], async |fleet, widgets| {
        let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]});
        fleet
            .inject(json!({"delay": {"fixedDelay": format!("{RELIST_DELAY:?}")}, "resourceRules": [rule]}))
            .await?;
        fleet.reshard(2).await?;
        fleet.finish(2, widgets).await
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

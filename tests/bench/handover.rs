//! For how long a namespace that changes shard has no writer, on a real node.

use anyhow::Result;
use ctrlmesh_tests::reshard::{self, RELIST_DELAY};

use crate::figures::{Measurements, MissedTargets, rounded};

/// In seconds: the longest gap under `Live` at the 95th percentile, besides the time that the informers take.
const LIVE_GAP: f64 = 5.0;

pub async fn run(targets: &mut MissedTargets) -> Result<()> {
    let delayed = Some(LIVE_GAP + RELIST_DELAY.as_secs_f64());
    let rows = [
        ("Live", Box::pin(reshard::under_live()).await?, Some(LIVE_GAP)),
        ("Live, with a delayed relist", Box::pin(reshard::with_a_slow_informer()).await?, delayed),
        ("Restart", Box::pin(reshard::under_restart()).await?, None),
    ];
    println!("| Handover | Moves | Median, s | p95, s |\n|---|--:|--:|--:|");
    for (name, gaps, bound) in rows {
        let mut seconds = Measurements::default();
        gaps.iter().for_each(|gap| seconds.add(gap.as_secs_f64()));
        let p95 = seconds.quantile(0.95);
        println!("| {name} | {} | {} | {} |", gaps.len(), rounded(seconds.median()), rounded(p95));
        if let Some(bound) = bound {
            targets.at_most(&format!("{name}: the gap at p95, s"), p95, bound);
        }
    }
    Ok(())
}

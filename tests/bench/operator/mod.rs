//! What sharding does for the example operator, and what it costs the apiserver.

mod reconcile_rate;
mod sync;

use anyhow::Result;

use crate::figures::MissedTargets;

pub async fn run(objects: usize, targets: &mut MissedTargets) -> Result<()> {
    reconcile_rate::run(targets).await?;
    println!();
    sync::run(objects, targets).await
}

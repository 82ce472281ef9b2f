//! Sharded client-go informers follow 100,000 writes through three rounds of every fault.
//!
//! `CTRLMESH_SEED` repeats an earlier run's order. `tests/e2e/under_faults.rs` shows that the audit can fail.

use std::time::Instant;

use ctrlmesh_tests::chaos::{ChaosTest, Disruption};
use ctrlmesh_tests::{Result, progress};

const WRITES: usize = 100_000;
const ROUNDS: usize = 3;

#[tokio::test]
async fn no_informer_is_misled_and_no_write_is_repeated() -> Result<()> {
    let (seed, started) = (Disruption::seed(None)?, Instant::now());
    let plan = Disruption::schedule(seed, ROUNDS);
    let mut chaos = ChaosTest::on_private_cluster(seed).await?;
    for (fault, number) in plan.iter().zip(1..) {
        chaos.disrupt(*fault).await?;
        chaos.write(WRITES * number / plan.len()).await?;
        // So that the next fault strikes a running watch, and not an informer that is asleep.
        chaos.catch_up().await?;
        progress(format!("{:.0?}, after {fault:?}: {}", started.elapsed(), chaos.check()));
        chaos.check().ensure_consistent()?;
    }
    let check = chaos.finish().await?;
    progress(format!("{:.0?}, in the end: {check}", started.elapsed()));
    check.ensure_consistent()
}

//! Sharded client-go informers follow 100,000 writes through three rounds of every fault.
//!
//! `CTRLMESH_SEED` repeats an earlier run's order. `tests/e2e/under_faults.rs` shows that the audit can fail.

use std::time::Instant;

use ctrlmesh_tests::trial::{Fault, Trial};
use ctrlmesh_tests::{Result, progress};

const WRITES: usize = 100_000;
const ROUNDS: usize = 3;

#[tokio::test]
async fn no_informer_is_misled_and_no_write_is_repeated() -> Result<()> {
    let (seed, started) = (Fault::seed(None)?, Instant::now());
    let plan = Fault::plan(seed, ROUNDS);
    let mut trial = Trial::ready_for_faults(seed).await?;
    for (fault, number) in plan.iter().zip(1..) {
        trial.suffer(*fault).await?;
        trial.write(WRITES * number / plan.len()).await?;
        // So that the next fault strikes a running watch, and not an informer that is asleep.
        trial.catch_up().await?;
        progress(format!("{:.0?}, after {fault:?}: {}", started.elapsed(), trial.audit()));
        trial.audit().verdict()?;
    }
    let audit = trial.finish().await?;
    progress(format!("{:.0?}, in the end: {audit}", started.elapsed()));
    audit.verdict()
}

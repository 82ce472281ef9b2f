//! Waiting for conditions, with deadlines that suit a loaded machine.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, timeout, timeout_at};

/// How long the harness waits for anything before it fails the test.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// Retries `attempt` until it succeeds. After [`WAIT_TIMEOUT`], fails with `what` and the attempt's last error.
///
/// ```no_run
/// # async fn example(pod: ctrlmesh_tests::Pod) -> anyhow::Result<()> {
/// ctrlmesh_tests::eventually("the agent is ready", || async { pod.admin("/readyz").await?.success() }).await?;
/// # Ok(()) }
/// ```
pub async fn eventually<T, F>(what: &str, attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    eventually_within(WAIT_TIMEOUT, what, attempt).await
}

/// As [`eventually`], for what may need longer.
pub async fn eventually_within<T, F>(limit: Duration, what: &str, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + limit;
    let mut pause = Duration::from_millis(10);
    let mut last_error = anyhow::anyhow!("the first attempt never ended");
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last_error = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
    Err(last_error.context(format!("waited {limit:?} in vain until {what}")))
}

/// As [`eventually`], for a condition that is true or not.
pub async fn until<F: Future<Output = Result<bool>>>(what: &str, condition: impl Fn() -> F) -> Result<()> {
    eventually(what, || async { condition().await?.then_some(()).context("it is not so") }).await
}

/// Awaits `future`, but fails with `what` rather than hang.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    timeout(WAIT_TIMEOUT, future).await.with_context(|| format!("waited {WAIT_TIMEOUT:?} in vain for {what}"))
}

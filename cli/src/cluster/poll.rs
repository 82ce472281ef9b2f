//! Lets a command that waits for something outlast a failed request.

use std::time::Duration;

use anyhow::Result;
use ctrlmesh_plan_runner::{is_unanswered, status_code};
use tokio::time::{Instant, sleep};

use crate::output::{self, sanitize};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long the first read may keep failing. It is short, since the kubeconfig may simply be wrong.
const FIRST_READ_LIMIT: Duration = Duration::from_secs(10);
/// How long a later read may keep failing: long enough for a control plane to restart.
const OUTAGE_LIMIT: Duration = Duration::from_secs(300);

/// Makes the repeated reads of one wait.
pub struct Poller {
    started: Instant,
    timeout: Duration,
    has_read: bool,
}

impl Poller {
    /// Starts a wait that lasts for `timeout`, or else has no end.
    pub fn new(timeout: Option<Duration>) -> Self {
        Self { started: Instant::now(), timeout: timeout.unwrap_or(Duration::MAX), has_read: false }
    }

    /// What is left of the timeout.
    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.started.elapsed())
    }

    /// Calls `read` until it succeeds. It returns the error if that cannot pass or has lasted too long.
    pub async fn read<T>(&mut self, read: impl AsyncFn() -> Result<T>) -> Result<T> {
        let limit = if self.has_read { OUTAGE_LIMIT } else { FIRST_READ_LIMIT };
        let (since, mut has_warned) = (Instant::now(), false);
        loop {
            let error = match read().await {
                Ok(value) => {
                    self.has_read = true;
                    return Ok(value);
                }
                Err(error) => error,
            };
            if !self.may_pass(&error) || since.elapsed() >= limit || self.time_left().is_zero() {
                return Err(error);
            }
            if !std::mem::replace(&mut has_warned, true) {
                output::warn(&format!("{}; trying again", sanitize(&format!("{error:#}"))));
            }
            sleep(RETRY_INTERVAL.min(self.time_left())).await;
        }
    }

    fn may_pass(&self, error: &anyhow::Error) -> bool {
        match status_code(error) {
            Some(429 | 500..) => true,
            // An apiserver that has just started refuses what it allowed before, until it has read the RBAC rules.
            Some(_) => self.has_read,
            None => is_unanswered(error),
        }
    }
}

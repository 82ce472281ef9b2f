//! Graceful stop: work runs under a [`Drain`], which tells it to finish and waits for it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::TaskTracker;

/// Tracks running work, so that a stop can wait for it.
#[derive(Clone, Debug, Default)]
pub struct Drain {
    begun: CancellationToken,
    tasks: TaskTracker,
    spawned: Arc<Notify>,
}

impl Drain {
    /// Runs work that [`Self::finish`] waits for.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        let task = self.tasks.spawn(work);
        self.spawned.notify_waiters();
        task.abort_handle()
    }

    /// A handle for a part of this work, which can be told to finish before the rest.
    pub fn part(&self) -> Self {
        Self { begun: self.begun.child_token(), ..self.clone() }
    }

    /// Tells work to finish, and does not wait.
    pub fn begin(&self) {
        self.begun.cancel();
    }

    /// Resolves once there has been no work for `period`.
    pub async fn idle_for(&self, period: Duration) {
        // Closing only lets `wait` return; work can still be spawned.
        self.tasks.close();
        loop {
            self.tasks.wait().await;
            if tokio::time::timeout(period, self.spawned.notified()).await.is_err() {
                return;
            }
        }
    }

    /// Resolves once work should finish.
    pub fn begun(&self) -> WaitForCancellationFutureOwned {
        self.begun.clone().cancelled_owned()
    }

    pub fn running(&self) -> usize {
        self.tasks.len()
    }

    pub fn has_begun(&self) -> bool {
        self.begun.is_cancelled()
    }

    /// Tells all work to finish, and returns how many tasks had not by the deadline.
    pub async fn finish(&self, deadline: Duration) -> usize {
        self.begin();
        self.tasks.close();
        tokio::time::timeout(deadline, self.tasks.wait()).await.map_or_else(|_| self.tasks.len(), |()| 0)
    }
}

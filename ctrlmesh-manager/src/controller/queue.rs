//! The work queue of namespaces. No namespace is reconciled twice at once, and none is queued twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::metrics::ManagerMetrics;

/// The namespaces that need to be reconciled.
#[derive(Default)]
pub struct NamespaceQueue {
    state: Mutex<QueueState>,
    changed: Notify,
    metrics: Arc<ManagerMetrics>,
}

#[derive(Default)]
struct QueueState {
    /// The queued namespaces, each with the time from which it is due.
    waiting: BTreeMap<String, Instant>,
    /// The namespaces that are being reconciled.
    in_progress: BTreeSet<String>,
    /// The earliest time at which a namespace that has just been reconciled may be in_progress again.
    not_before: BTreeMap<String, Instant>,
}

impl NamespaceQueue {
    /// An empty queue, whose depth and delays are counted in `metrics`.
    pub fn new(metrics: Arc<ManagerMetrics>) -> Self {
        Self { state: Mutex::default(), changed: Notify::new(), metrics }
    }

    /// Queues `namespace` to be reconciled as soon as possible.
    pub fn push(&self, namespace: String) {
        self.push_after(namespace, Duration::ZERO);
    }

    /// Queues `namespace` to be reconciled after `delay`, or sooner if it is also pushed with a shorter one.
    pub fn push_after(&self, namespace: String, delay: Duration) {
        let (mut state, due) = (self.lock(), Instant::now() + delay);
        state.waiting.entry(namespace).and_modify(|known| *known = due.min(*known)).or_insert(due);
        self.metrics.queue_depth.set(state.waiting.len() as i64);
        self.changed.notify_one();
    }

    /// Waits for the namespace that has been due for longest. It is not given out again before [`Self::finish`].
    pub async fn take(&self) -> String {
        loop {
            let next = self.lock().next();
            match next {
                Some((due, namespace)) if due <= Instant::now() => {
                    let mut state = self.lock();
                    state.waiting.remove(&namespace);
                    state.in_progress.insert(namespace.clone());
                    self.metrics.queue_depth.set(state.waiting.len() as i64);
                    self.metrics.queue_wait.observe(due.elapsed().as_secs_f64());
                    return namespace;
                }
                Some((due, _)) => drop(timeout_at(due, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    /// Ends a reconcile of `namespace`. The next one starts no sooner than after `min_interval`.
    pub fn finish(&self, namespace: &str, min_interval: Duration) {
        let (mut state, now) = (self.lock(), Instant::now());
        state.in_progress.remove(namespace);
        state.not_before.retain(|_, until| *until > now);
        state.not_before.insert(namespace.to_owned(), now + min_interval);
        self.changed.notify_one();
    }

    fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock()
    }
}

impl QueueState {
    fn next(&self) -> Option<(Instant, String)> {
        let free = self.waiting.iter().filter(|(namespace, _)| !self.in_progress.contains(*namespace));
        let due = free.map(|(namespace, since)| {
            (self.not_before.get(namespace).unwrap_or(since).max(since), namespace)
        });
        due.min().map(|(due, namespace)| (*due, namespace.clone()))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_change_during_a_reconcile_gets_one_more_reconcile_after_it() {
        let queue = NamespaceQueue::default();
        let next = || queue.take().now_or_never();
        queue.push("a".into());
        assert_eq!(next().as_deref(), Some("a"));

        ["a", "a", "b"].into_iter().for_each(|namespace| queue.push(namespace.into()));
        assert_eq!((next().as_deref(), next()), (Some("b"), None));
        queue.finish("a", Duration::ZERO);
        assert_eq!(next().as_deref(), Some("a"));
        queue.finish("a", Duration::ZERO);
        assert_eq!(next(), None);

        queue.finish("b", Duration::from_secs(3600));
        queue.push("b".into());
        assert_eq!(next(), None, "its minimum interval has not passed");
    }
}

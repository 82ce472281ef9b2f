//! The namespaces that wait for a pass. None is in two passes at once, and none waits twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// With the time from which each is due.
    waiting: BTreeMap<String, Instant>,
    taken: BTreeSet<String>,
    resting_until: BTreeMap<String, Instant>,
}

impl Queue {
    pub fn push(&self, namespace: String) {
        self.push_after(namespace, Duration::ZERO);
    }

    /// Asks for a pass in `delay`. A change meanwhile does not have to wait that long.
    pub fn push_after(&self, namespace: String, delay: Duration) {
        let due = Instant::now() + delay;
        self.lock().waiting.entry(namespace).and_modify(|known| *known = due.min(*known)).or_insert(due);
        self.changed.notify_one();
    }

    /// The namespace that has been due for longest. It is not given out again before [`Self::finish`].
    pub async fn take(&self) -> String {
        loop {
            let next = self.lock().next();
            match next {
                Some((due, namespace)) if due <= Instant::now() => {
                    let mut state = self.lock();
                    state.waiting.remove(&namespace);
                    state.taken.insert(namespace.clone());
                    return namespace;
                }
                Some((due, _)) => drop(timeout_at(due, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    /// Ends a pass. The next one starts no sooner than after `rest`.
    pub fn finish(&self, namespace: &str, rest: Duration) {
        let (mut state, now) = (self.lock(), Instant::now());
        state.taken.remove(namespace);
        state.resting_until.retain(|_, until| *until > now);
        state.resting_until.insert(namespace.to_owned(), now + rest);
        self.changed.notify_one();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn next(&self) -> Option<(Instant, String)> {
        let free = self.waiting.iter().filter(|(namespace, _)| !self.taken.contains(*namespace));
        let due = free.map(|(namespace, since)| {
            (self.resting_until.get(namespace).unwrap_or(since).max(since), namespace)
        });
        due.min().map(|(due, namespace)| (*due, namespace.clone()))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_change_during_a_pass_gets_one_more_pass_after_it() {
        let queue = Queue::default();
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
        assert_eq!(next(), None, "it is resting");
    }
}

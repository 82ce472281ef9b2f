//! What an operator's requests for its lock say about it.
//!
//! In every election library a leader keeps writing the lock, and a follower only reads it. That tells them
//! apart whatever the lock's kind and encoding.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{LockResource, LockUse, MOST_LOCKS};
use crate::lock::Lock;
use crate::request::{RequestInfo, Verb};

/// Longer than any library waits between renewals.
const LONGEST_RENEWAL: Duration = Duration::from_secs(60);
/// A leader that keeps its lock in two objects reads this often between two writes.
const MOST_READS: u32 = 3;

/// One operator's use of its renamed lock.
#[derive(Debug, Default)]
pub struct Leadership {
    locks: BTreeSet<LockUse>,
    written: Option<Instant>,
    reads_since: u32,
}

impl Leadership {
    /// Notes a request for `lock`, and the status code of the apiserver's answer.
    pub fn observe(&mut self, lock: &Lock, request: &RequestInfo, code: u16, now: Instant) {
        let resource = LockResource::ALL.into_iter().find(|it| it.plural() == request.resource);
        let Lock { name, renamed } = lock.clone();
        self.recall(resource.map(|resource| LockUse {
            namespace: request.namespace.clone(),
            resource,
            name,
            renamed,
        }));
        self.observe_unnamed(request, code, now);
    }

    /// As [`Self::observe`], for a request that may be for the lock of an operator whose lock is not known.
    pub fn observe_unnamed(&mut self, request: &RequestInfo, code: u16, now: Instant) {
        match (request.verb, code) {
            (Verb::Create | Verb::Update | Verb::Patch, 200..300) => {
                (self.written, self.reads_since) = (Some(now), 0)
            }
            (Verb::Get, 200) => self.reads_since = self.reads_since.saturating_add(1),
            _ => {}
        }
    }

    /// Adds the locks that an earlier agent of this pod reported, so that a restart withdraws no grant.
    pub fn recall(&mut self, locks: impl IntoIterator<Item = LockUse>) {
        let room = MOST_LOCKS.saturating_sub(self.locks.len());
        self.locks.extend(locks.into_iter().filter(|lock| !lock.namespace.is_empty()).take(room));
    }

    /// Where it has asked for the lock.
    pub fn locks(&self) -> Vec<LockUse> {
        self.locks.iter().cloned().collect()
    }

    /// Whether it acts as a leader does.
    pub fn leads(&self, now: Instant) -> bool {
        self.reads_since <= MOST_READS
            && self.written.is_some_and(|written| now.duration_since(written) < LONGEST_RENEWAL)
    }
}

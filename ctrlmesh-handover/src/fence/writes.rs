//! The writes of a pod that the apiserver may yet apply.

use std::time::Instant;

use ctrlmesh_wire::request::RequestInfo;

use crate::orders::REQUEST_TIMEOUT;

/// How many writes with an unknown outcome are tracked one by one. Of further ones, only a deadline is kept.
const MAX_UNKNOWN_WRITES: usize = 64;

/// The writes that have not ended for certain, split by whether they began under the present orders.
#[derive(Debug, Default)]
pub(super) struct PendingWrites {
    /// Rises by one with each change of fence or shard.
    epoch: u64,
    /// The writes that the present orders have let through, and so cannot forbid.
    present: WriteBatch,
    /// The writes that began under earlier orders. A fence is confirmed only once these have ended.
    pub earlier: WriteBatch,
}

/// The unfinished writes of the present epoch, or of all earlier ones.
#[derive(Debug, Default)]
pub(super) struct WriteBatch {
    pub in_flight: usize,
    /// The writes whose outcome is unknown, each with the time until which it can be applied.
    unknown: Vec<(RequestInfo, Instant)>,
    /// Until when a write that is not in that list can be applied.
    pub untracked_until: Option<Instant>,
}

impl PendingWrites {
    /// Counts a write as in flight, and returns the epoch that it belongs to.
    pub fn begin(&mut self) -> u64 {
        self.present.in_flight += 1;
        self.epoch
    }

    /// The batch that a write of `epoch` is counted in.
    pub fn batch_of(&mut self, epoch: u64) -> &mut WriteBatch {
        if epoch == self.epoch { &mut self.present } else { &mut self.earlier }
    }

    /// Counts every write so far as one of earlier orders.
    pub fn new_epoch(&mut self) {
        self.epoch += 1;
        let WriteBatch { in_flight, unknown, untracked_until } = std::mem::take(&mut self.present);
        self.earlier.in_flight += in_flight;
        self.earlier.untracked_until = self.earlier.untracked_until.max(untracked_until);
        for (write, until) in unknown {
            self.earlier.remember(Some(&write), until);
        }
    }

    /// Whether the apiserver may still apply any write.
    pub fn has_any(&self, now: Instant) -> bool {
        [&self.present, &self.earlier].iter().any(|it| it.in_flight > 0 || it.has_unknown(now, |_| true))
    }
}

impl WriteBatch {
    /// Notes a write that may be applied later. `None` stands for any write.
    pub fn add_unknown(&mut self, write: Option<&RequestInfo>, now: Instant) {
        self.remember(write, now + REQUEST_TIMEOUT);
    }

    fn remember(&mut self, write: Option<&RequestInfo>, until: Instant) {
        self.unknown.retain(|(_, other)| *other + REQUEST_TIMEOUT > until);
        if let Some((_, known)) = self.unknown.iter_mut().find(|(known, _)| Some(known) == write) {
            *known = until.max(*known);
        } else if let Some(write) = write.filter(|_| self.unknown.len() < MAX_UNKNOWN_WRITES) {
            self.unknown.push((write.clone(), until));
        } else {
            self.untracked_until = self.untracked_until.max(Some(until));
        }
    }

    /// Whether a write that `matters`, and whose outcome is unknown, may still be applied.
    pub fn has_unknown(&self, now: Instant, matters: impl Fn(&RequestInfo) -> bool) -> bool {
        self.untracked_until.is_some_and(|until| until > now)
            || self.unknown.iter().any(|(write, until)| *until > now && matters(write))
    }
}

//! The writes of a pod that the apiserver may yet apply.

use std::time::Instant;

use ctrlmesh_wire::request::RequestInfo;

use crate::orders::REQUEST_TIMEOUT;

/// How many writes with an unknown outcome are tracked one by one. Of further ones, only a deadline is kept.
const MOST_DOUBTS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Writes {
    /// Rises by one with each change of fence or shard.
    epoch: u64,
    /// The writes that the present orders have let through, and so cannot forbid.
    present: Batch,
    pub earlier: Batch,
}

#[derive(Debug, Default)]
pub(super) struct Batch {
    pub in_flight: usize,
    /// The writes whose outcome is unknown, each with the time until which it can be applied.
    doubts: Vec<(RequestInfo, Instant)>,
    /// Until when a write that is not in that list can be applied.
    pub blind_until: Option<Instant>,
}

impl Writes {
    /// Counts a write as in flight, and returns the epoch that it belongs to.
    pub fn begin(&mut self) -> u64 {
        self.present.in_flight += 1;
        self.epoch
    }

    pub fn of(&mut self, epoch: u64) -> &mut Batch {
        if epoch == self.epoch { &mut self.present } else { &mut self.earlier }
    }

    pub fn new_epoch(&mut self) {
        self.epoch += 1;
        let Batch { in_flight, doubts, blind_until } = std::mem::take(&mut self.present);
        self.earlier.in_flight += in_flight;
        self.earlier.blind_until = self.earlier.blind_until.max(blind_until);
        for (write, until) in doubts {
            self.earlier.remember(Some(&write), until);
        }
    }

    pub fn has_any(&self, now: Instant) -> bool {
        [&self.present, &self.earlier].iter().any(|it| it.in_flight > 0 || it.has_doubt(now, |_| true))
    }
}

impl Batch {
    /// Notes a write that may be applied later. `None` stands for any write.
    pub fn doubt(&mut self, write: Option<&RequestInfo>, now: Instant) {
        self.remember(write, now + REQUEST_TIMEOUT);
    }

    fn remember(&mut self, write: Option<&RequestInfo>, until: Instant) {
        self.doubts.retain(|(_, other)| *other + REQUEST_TIMEOUT > until);
        if let Some((_, known)) = self.doubts.iter_mut().find(|(known, _)| Some(known) == write) {
            *known = until.max(*known);
        } else if let Some(write) = write.filter(|_| self.doubts.len() < MOST_DOUBTS) {
            self.doubts.push((write.clone(), until));
        } else {
            self.blind_until = self.blind_until.max(Some(until));
        }
    }

    pub fn has_doubt(&self, now: Instant, matters: impl Fn(&RequestInfo) -> bool) -> bool {
        self.blind_until.is_some_and(|until| until > now)
            || self.doubts.iter().any(|(write, until)| *until > now && matters(write))
    }
}

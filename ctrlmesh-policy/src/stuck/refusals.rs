//! Tells a write that keeps being refused from one that merely came before the owner's.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ctrlmesh_wire::request::RequestInfo;

use super::finding::{StuckReason, StuckWork};
use crate::shard::{Shard, WriteDenial, WritePermission};

/// A write that has been refused for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// Refusals that are this close are retries of one write, even if the object has changed between them.
const RETRY_GAP: Duration = Duration::from_secs(70);
/// If the object has not changed, so are refusals that are this close: the operator tries again at each resync.
const RESYNC_GAP: Duration = Duration::from_secs(3600);
/// After so many refusals, a client with exponential backoff already waits for longer than [`MIN_GAP`].
const QUICK_RETRIES: u32 = 10;
const MIN_GAP: Duration = Duration::from_secs(1);
/// When there is no room, a write that has not been tried for this long gives way to a new one.
const IDLE: Duration = Duration::from_secs(300);
const MAX_WRITES: usize = 512;
/// The most writes to one resource that are tracked, so that a sweep over thousands of objects leaves room for other
/// resources.
const MAX_PER_RESOURCE: usize = 64;

/// The writes that the fence has refused lately.
#[derive(Debug, Default)]
pub struct RefusedWrites(HashMap<RequestInfo, WriteRetries>);

/// The refusals of one write so far.
#[derive(Debug)]
struct WriteRetries {
    denial: WriteDenial,
    /// The object's `resourceVersion` at the last refusal, if it is known.
    version: Option<String>,
    first: Instant,
    last: Instant,
    /// The time between the last two refusals.
    gap: Duration,
    count: u32,
}

impl RefusedWrites {
    /// Notes a refusal of `write`, whose object has this `version`. Returns how long to wait before answering, which
    /// keeps a client that retries with no backoff out of a hot loop.
    pub fn record(
        &mut self,
        write: &RequestInfo,
        denial: WriteDenial,
        version: Option<String>,
        now: Instant,
    ) -> Duration {
        if let Some(retries) = self.0.get_mut(write) {
            let gap = now.saturating_duration_since(retries.last);
            // Nothing is known of an object that is being created, and its owner may have made and removed it since.
            let is_unchanged = retries.version == version && (version.is_some() || !denial.is_routine());
            if gap <= RETRY_GAP || retries.is_stuck(now) || is_unchanged && gap <= RESYNC_GAP {
                let count = retries.count.saturating_add(1);
                let delay = if count > QUICK_RETRIES { MIN_GAP.saturating_sub(gap) } else { Duration::ZERO };
                *retries =
                    WriteRetries { denial, version, first: retries.first, last: now + delay, gap, count };
                return delay;
            }
        }
        if self.0.remove(write).is_some() || self.make_room(write, now) {
            let retries =
                WriteRetries { denial, version, first: now, last: now, gap: Duration::ZERO, count: 1 };
            self.0.insert(write.clone(), retries);
        }
        Duration::ZERO
    }

    /// Notes that `write` has passed, or has got its true answer.
    pub fn resolve(&mut self, write: &RequestInfo) {
        self.0.remove(write);
    }

    fn make_room(&mut self, write: &RequestInfo, now: Instant) -> bool {
        let has_room = |writes: &HashMap<RequestInfo, WriteRetries>| {
            writes.len() < MAX_WRITES
                && writes.keys().filter(|it| it.is(&write.group, &write.resource)).count() < MAX_PER_RESOURCE
        };
        if !has_room(&self.0) {
            self.0.retain(|_, it| it.is_stuck(now) || now.saturating_duration_since(it.last) < IDLE);
        }
        has_room(&self.0)
    }

    pub(super) fn stuck(&self, shard: &Shard, now: Instant) -> Vec<StuckWork> {
        let is_still_fenced = |write: &RequestInfo, denial: WriteDenial| {
            let is_free = || {
                matches!(
                    shard.permission(write, &write.name),
                    WritePermission::AnyShard | WritePermission::Owner
                )
            };
            shard.fences_writes()
                && (denial == WriteDenial::OtherBucket
                    && !shard.is_top_level(write)
                    && shard.owns(write, "").is_some()
                    || !is_free())
        };
        let stuck = self.0.iter().filter(|(write, it)| it.is_stuck(now) && is_still_fenced(write, it.denial));
        let entries = stuck.map(|(write, retries)| {
            let problem = format!("the fence has refused to {write} for over a minute");
            StuckReason::WriteRefused.of(write, problem, retries.denial.advice(write))
        });
        entries.collect()
    }
}

impl WriteRetries {
    /// Whether the write has been refused for long enough, and is still being retried. A backoff at most doubles its
    /// wait, so a client that has been silent for longer than that has given up.
    fn is_stuck(&self, now: Instant) -> bool {
        self.last.saturating_duration_since(self.first) >= STUCK_AFTER
            && now.saturating_duration_since(self.last) <= 2 * self.gap + STUCK_AFTER / 2
    }
}

//! Applies `spec.writes`, which pauses writes or turns them into dry runs, and names the leader locks that are exempt.

use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::breaker_rules::BreakerRules;
use crate::lock::LeaderLocks;

/// Whether a request may change something. `request` is `None` for a path that names no resource.
pub fn may_write(method: &str, request: Option<&RequestInfo>, is_upgrade: bool) -> bool {
    let is_get = matches!(method, "GET" | "HEAD");
    match request {
        None => !is_get,
        Some(request) if request.is_write() => true,
        // A WebSocket to a proxied kubelet or to an aggregated API's console can run commands.
        Some(request) if is_upgrade && request.verb == Verb::Get => {
            !matches!(&*request.subresource, "" | "log")
        }
        // The only creates that get here are reviews, which change nothing. The `/watch/` prefix gives its verb to any
        // method.
        Some(request) => !is_get && request.verb != Verb::Create,
    }
}

impl BreakerRules {
    /// The name of the CircuitBreaker that has paused the write `request`. No Lease or LeaseCandidate is paused, since
    /// any may be for a leader lock.
    pub fn paused_by(&self, request: Option<&RequestInfo>) -> Option<&str> {
        self.paused_by.as_deref().filter(|_| !request.is_some_and(RequestInfo::is_for_election))
    }

    /// Why every write is a dry run, except those to a shadow's own locks. `None` if writes are real.
    pub fn dry_run_cause(&self) -> Option<&str> {
        self.dry_run_cause.as_deref()
    }

    /// All of a pod's locks, given those that its shard names.
    pub fn locks(&self, of_shard: LeaderLocks) -> LeaderLocks {
        let locks = of_shard.with_unsharded(&self.locks);
        if self.dry_run_cause.is_some() { locks.for_shadow() } else { locks }
    }
}

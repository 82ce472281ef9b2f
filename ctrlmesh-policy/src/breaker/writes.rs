//! `spec.writes`, and the leader locks that no guard may touch.

use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::Guards;
use super::dry_run::{Support, is_proxied, support};
use crate::lock::{Locks, NamedLock};

/// Whether a request may change something. `request` is `None` for a path that names no resource.
pub fn may_write(method: &str, request: Option<&RequestInfo>, is_upgrade: bool) -> bool {
    let is_get = matches!(method, "GET" | "HEAD");
    match request {
        None => !is_get,
        Some(request) if request.is_write() => true,
        // A WebSocket to a proxied kubelet or an aggregated API's console is a shell by another name.
        Some(request) if is_upgrade && request.verb == Verb::Get => {
            !matches!(&*request.subresource, "" | "log")
        }
        // What is left of the creates are reviews. The `/watch/` prefix gives its verb to any method.
        Some(request) => !is_get && request.verb != Verb::Create,
    }
}

impl Guards {
    /// The CircuitBreaker that refuses the write `request`, unless that is about a lock. Every Lease may be one.
    pub fn paused_by(&self, request: Option<&RequestInfo>) -> Option<&str> {
        self.paused_by.as_deref().filter(|_| !request.is_some_and(RequestInfo::is_lease))
    }

    /// Why every write is a dry run, but for those to a shadow's own locks.
    pub fn dry_run_cause(&self) -> Option<&str> {
        self.dry_run_cause.as_deref()
    }

    /// All of a pod's locks, given those that its shard names.
    pub fn locks(&self, of_shard: Locks) -> Locks {
        let locks = of_shard.with_unsharded(&self.locks);
        if self.dry_run_cause.is_some() { locks.for_shadow() } else { locks }
    }

    pub(super) fn explain_writes(&self, request: &RequestInfo, lock: Option<&NamedLock>) -> Vec<String> {
        let mut notes = Vec::new();
        let is_exempt = lock.is_some() && !request.is_lease();
        if is_exempt {
            notes.push("this is the leader lock, which no rule applies to".to_owned());
        } else if request.is_lease() {
            notes.push("only a rule that names leases applies to a Lease".to_owned());
        }
        let lock = lock.filter(|it| it.is_shadows_own()).map(|it| &it.lock);
        if let Some(by) = self.paused_by(Some(request)).filter(|_| request.is_write() && !is_exempt) {
            notes.push(format!("CircuitBreaker {by} has writes: Paused, so this is refused"));
        } else if let Some(cause) = self.dry_run_cause().filter(|_| request.is_write() || is_proxied(request))
        {
            let fate = match (lock, support(Some(request))) {
                (Some(lock), _) => format!("really written, as {}", lock.renamed),
                (None, Support::Yes) => "sent as a dry run".to_owned(),
                (None, Support::UnlessAggregated) => {
                    "sent as a dry run, or refused if its API is aggregated".to_owned()
                }
                (None, Support::No(why)) => format!("refused: {why}"),
            };
            notes.push(format!("{cause}, so this is {fate}"));
        }
        notes
    }
}

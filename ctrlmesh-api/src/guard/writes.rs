//! `spec.writes`, and the leader locks that no guard may touch.

use super::Guards;
use super::dry_run::{Support, is_proxied, support};
use crate::lock::Lock;
use crate::request::{RequestInfo, Verb};

/// What a shadow's lock has after its `---`.
pub(super) const SHADOW: &str = "dryrun";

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

    /// The CircuitBreaker that makes every write a dry run, but for those to [`Self::shadow_lock`].
    pub fn dry_run_by(&self) -> Option<&str> {
        self.dry_run_by.as_deref()
    }

    /// The lock that the pod leads under, if it is a shadow. `shard_lock` is its shard's `leaderElectionName`.
    pub fn shadow_lock(&self, shard_lock: Option<&str>) -> Option<Lock> {
        self.dry_run_by.as_ref()?;
        let name = self.shadow_lock.as_deref().or(shard_lock).or(self.locks.first().map(String::as_str))?;
        Some(Lock::new(name, SHADOW))
    }

    /// Whether `request` would be exempt if its object had the right name.
    pub fn may_be_exempt_lock(&self, request: &RequestInfo, shard_lock: Option<&str>) -> bool {
        request.can_hold_lock() && !request.is_lease() && (shard_lock.is_some() || !self.locks.is_empty())
    }

    /// Whether `request` is about a ConfigMap or Endpoints lock, which no rule and no pause applies to.
    pub fn is_exempt_lock(&self, request: &RequestInfo, shard_lock: Option<&str>) -> bool {
        self.may_be_exempt_lock(request, shard_lock)
            && (shard_lock == Some(&request.name) || self.locks.contains(&request.name))
    }

    pub(super) fn explain_writes(&self, request: &RequestInfo, shard_lock: Option<&str>) -> Vec<String> {
        let mut notes = Vec::new();
        let is_exempt = self.is_exempt_lock(request, shard_lock);
        if is_exempt {
            notes.push("this is the leader lock, which no rule applies to".to_owned());
        } else if request.is_lease() {
            notes.push("only a rule that names leases applies to a Lease".to_owned());
        }
        let lock =
            self.shadow_lock(shard_lock).filter(|it| request.can_hold_lock() && it.is_called(&request.name));
        if let Some(by) = self.paused_by(Some(request)).filter(|_| request.is_write() && !is_exempt) {
            notes.push(format!("CircuitBreaker {by} has writes: Paused, so this is refused"));
        } else if let Some(by) = self.dry_run_by().filter(|_| request.is_write() || is_proxied(request)) {
            let fate = match (lock, support(Some(request))) {
                (Some(lock), _) => format!("really written, as {}", lock.renamed),
                (None, Support::Yes) => "sent as a dry run".to_owned(),
                (None, Support::UnlessAggregated) => {
                    "sent as a dry run, or refused if its API is aggregated".to_owned()
                }
                (None, Support::No(why)) => format!("refused: {why}"),
            };
            notes.push(format!("CircuitBreaker {by} has writes: DryRun, so this is {fate}"));
        }
        notes
    }
}

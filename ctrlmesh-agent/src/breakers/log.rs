//! Logs what rules refuse, without letting a runaway loop flood the log.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::time::Duration;

use ctrlmesh_policy::breaker::{EpochTime, RuleRefusal, RuleRefusalCause};
use tracing::warn;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_A_PERIOD: u32 = 20;
/// The first request of each kind is logged besides, for up to this many kinds, so that a loop on one hides no other.
const KINDS_A_PERIOD: usize = 200;

/// A request as the log names it.
pub trait LoggedRequest: Display {
    /// Its id in the apiserver's audit log. This is asked only for a line that is logged.
    fn audit_id(&self) -> Option<&str>;
}

/// The log's quota for each CircuitBreaker and rule.
#[derive(Default)]
pub struct RefusalLog(HashMap<(String, String), LogQuota>);

#[derive(Default)]
struct LogQuota {
    since: EpochTime,
    lines: u32,
    kinds: HashSet<String>,
    unlogged: u64,
}

impl RefusalLog {
    pub fn note(&mut self, rule_refusal: &RuleRefusal, request: &dyn LoggedRequest, now: EpochTime) {
        let (breaker, rule) = (&rule_refusal.rule.breaker, &rule_refusal.rule.name);
        let quota = self.0.entry((breaker.clone(), rule.clone())).or_default();
        if now.saturating_sub(quota.since) >= PERIOD {
            (quota.since, quota.lines) = (now, 0);
            quota.kinds.clear();
        }
        let has_opened = matches!(rule_refusal.cause, RuleRefusalCause::Opened { .. });
        let text = request.to_string();
        let is_new_kind = quota.kinds.len() < KINDS_A_PERIOD && quota.kinds.insert(kind_of(&text));
        if quota.lines >= LINES_A_PERIOD && !has_opened && !is_new_kind {
            quota.unlogged += 1;
            return;
        }
        quota.lines = quota.lines.saturating_add(1);
        let message = match (rule_refusal.rule.audit, has_opened) {
            (true, _) => "audit: a rule would refuse a request",
            (false, true) => "a breaker has opened",
            (false, false) => "a rule refused a request",
        };
        let unlogged = Some(std::mem::take(&mut quota.unlogged)).filter(|count| *count > 0);
        warn!(breaker, rule, request = text, reason = %rule_refusal, unlogged, audit_id = request.audit_id(), "{message}");
    }
}

/// A request is described by its verb and resource first, or by its method and host.
fn kind_of(request: &str) -> String {
    const MAX_LENGTH: usize = 200;
    let end = request.match_indices(' ').nth(1).map_or(request.len(), |(end, _)| end);
    request[..request.floor_char_boundary(end.min(MAX_LENGTH))].to_owned()
}

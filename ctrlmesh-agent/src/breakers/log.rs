//! Logs what rules refuse, without letting a runaway loop flood the log.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use ctrlmesh_api::guard::{Cause, Time, Trip};
use tracing::warn;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_A_PERIOD: u32 = 20;

/// By CircuitBreaker and rule.
#[derive(Default)]
pub struct TripLog(HashMap<(String, String), Quota>);

#[derive(Default)]
struct Quota {
    since: Time,
    lines: u32,
    unlogged: u64,
}

impl TripLog {
    pub fn note(&mut self, trip: &Trip, request: &dyn Display, now: Time) {
        let (breaker, rule) = (&trip.rule.breaker, &trip.rule.name);
        let quota = self.0.entry((breaker.clone(), rule.clone())).or_default();
        if now.saturating_sub(quota.since) >= PERIOD {
            (quota.since, quota.lines) = (now, 0);
        }
        let has_opened = matches!(trip.cause, Cause::Opened { .. });
        if quota.lines >= LINES_A_PERIOD && !has_opened {
            quota.unlogged += 1;
            return;
        }
        quota.lines = quota.lines.saturating_add(1);
        let message = match (trip.rule.audit, has_opened) {
            (true, _) => "audit: a rule would refuse a request",
            (false, true) => "a breaker has opened",
            (false, false) => "a rule refused a request",
        };
        let unlogged = Some(std::mem::take(&mut quota.unlogged)).filter(|count| *count > 0);
        warn!(breaker, rule, %request, reason = %trip, unlogged, "{message}");
    }
}

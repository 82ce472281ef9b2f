//! The time of day, for timestamps that are stored or compared with stored ones.

use k8s_openapi::jiff::Timestamp;

/// Returns the system's time.
#[cfg(not(test))]
pub fn now() -> Timestamp {
    Timestamp::now()
}

/// Returns a time that starts at a fixed date and follows tokio's clock, which a test pauses and advances.
#[cfg(test)]
pub fn now() -> Timestamp {
    thread_local!(static START: tokio::time::Instant = tokio::time::Instant::now());
    Timestamp::constant(1_800_000_000, 0) + START.with(tokio::time::Instant::elapsed)
}

//! The extra tokens that a reset has allowed to a rule, for a limited time.

use std::time::Duration;

use crate::breaker::time::EpochTime;

/// For how long an unspent backlog lasts.
const LIFETIME: Duration = Duration::from_secs(3600);

/// Tokens that are spent before those of the bucket, and never refill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct BacklogTokens {
    pub tokens: u32,
    pub until: EpochTime,
}

impl BacklogTokens {
    pub fn new(tokens: u32, now: EpochTime) -> Self {
        Self { tokens, until: now.saturating_add(LIFETIME) }
    }

    pub fn left(self, now: EpochTime) -> u32 {
        if now < self.until { self.tokens } else { 0 }
    }
}

//! The breaker's state machine: a token bucket, and what each of the four trigger policies does when it runs out.

use std::time::Duration;

use ctrlmesh_api::resource::TriggerPolicy;

use super::rule_refusal::RuleRefusalCause;
use super::token_bucket::TokenBucket;
use crate::breaker::rules::{BreakerRule, BucketRate};
use crate::breaker::time::EpochTime;

/// Whether a breaker is closed or open, and why it opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BreakerPhase {
    /// Requests pass while the bucket can pay. A breaker starts here, and only a `Normal` rule's ever leaves.
    Closed,
    /// Entered when a request costs more than the bucket holds. Requests are refused until the sleeping window ends or
    /// the breaker is reset.
    Open { since: EpochTime },
    /// Entered when the state file could not be read, since the bucket may have run out. It refuses and closes as
    /// `Open` does, with another message.
    Lost { since: EpochTime },
}

/// A token bucket, and the breaker that opens when it runs out. A `perObject` rule has one for each object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BucketBreaker {
    pub bucket: TokenBucket,
    pub state: BreakerPhase,
}

/// Why one bucket's breaker refuses a request, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BucketRefusal {
    pub cause: RuleRefusalCause,
    /// How long until the same request would pass. `None` means never, or not until someone resets the breaker.
    pub wait: Option<Duration>,
}

impl BucketRefusal {
    /// Whether this refusal is the one that opened the breaker.
    pub fn opened(&self) -> bool {
        matches!(self.cause, RuleRefusalCause::Opened { .. })
    }
}

impl BucketBreaker {
    pub fn new(rate: BucketRate, now: EpochTime) -> Self {
        Self { bucket: TokenBucket::full(rate, now), state: BreakerPhase::Closed }
    }

    /// A breaker whose stored state is lost. It assumes the worst: the bucket is empty, and a `Normal` rule is open.
    pub fn lost(rule: &BreakerRule, now: EpochTime) -> Self {
        let state = if rule.trigger == TriggerPolicy::Normal {
            BreakerPhase::Lost { since: now }
        } else {
            BreakerPhase::Closed
        };
        Self { bucket: TokenBucket { credit: 0, at: now }, state }
    }

    pub fn open_since(&self) -> Option<EpochTime> {
        match self.state {
            BreakerPhase::Closed => None,
            BreakerPhase::Open { since } | BreakerPhase::Lost { since } => Some(since),
        }
    }

    /// Whether the breaker is open or `rule` forces it open. Call [`Self::advance`] first.
    pub fn is_open(&self, rule: &BreakerRule) -> bool {
        rule.trigger == TriggerPolicy::ForceOpened || self.open_since().is_some()
    }

    /// Brings the breaker up to `now`: the bucket refills, and a sleeping window may end.
    pub fn advance(&mut self, rule: &BreakerRule, now: EpochTime) {
        self.bucket.refill(rule.rate, now);
        if let BreakerPhase::Open { since } | BreakerPhase::Lost { since } = &mut self.state {
            // After a clock has gone back, the window must not last until it has caught up.
            *since = now.min(*since);
        }
        if self.sleep_left(rule) == Some(Duration::ZERO) {
            self.state = BreakerPhase::Closed;
        }
    }

    /// Checks that `cost` tokens could be taken now, without taking them. If they cannot, a `Normal` rule's breaker
    /// opens.
    pub fn check(&mut self, rule: &BreakerRule, cost: u32, now: EpochTime) -> Result<(), BucketRefusal> {
        self.advance(rule, now);
        let tokens = self.bucket.tokens(rule.rate);
        let cause = match (rule.trigger, self.state) {
            (TriggerPolicy::ForceClosed, _) => return Ok(()),
            (TriggerPolicy::ForceOpened, _) => {
                return Err(BucketRefusal { cause: RuleRefusalCause::Forced, wait: None });
            }
            (_, BreakerPhase::Open { .. }) => RuleRefusalCause::Open,
            (_, BreakerPhase::Lost { .. }) => RuleRefusalCause::StateLost,
            (_, BreakerPhase::Closed) if cost <= tokens => return Ok(()),
            (TriggerPolicy::LimiterOnly, BreakerPhase::Closed) => {
                RuleRefusalCause::TooFewTokens { cost, tokens }
            }
            (TriggerPolicy::Normal, BreakerPhase::Closed) => {
                self.state = BreakerPhase::Open { since: now };
                RuleRefusalCause::Opened { cost, tokens }
            }
        };
        let wait = self.sleep_left(rule).zip(self.bucket.wait_for(rule.rate, cost.max(1)));
        Err(BucketRefusal { cause, wait: wait.map(|(sleep, refill)| sleep.max(refill)) })
    }

    /// Adapts the breaker to an edit of its rule. An open breaker stays open, unless the new trigger policy never
    /// opens.
    pub fn adapt(&mut self, old: BucketRate, rule: &BreakerRule, now: EpochTime) {
        self.bucket.refill(old, now);
        self.bucket.resize(old, rule.rate);
        if matches!(rule.trigger, TriggerPolicy::LimiterOnly | TriggerPolicy::ForceClosed) {
            self.state = BreakerPhase::Closed;
        }
    }

    /// How long until the breaker closes. `None` means until a reset.
    fn sleep_left(&self, rule: &BreakerRule) -> Option<Duration> {
        let Some(since) = self.open_since() else { return Some(Duration::ZERO) };
        Some(rule.window?.saturating_sub(self.bucket.at.saturating_sub(since)))
    }
}

//! One bucket and the switch that it trips: the four trigger policies as a state machine.

use std::time::Duration;

use ctrlmesh_api::resource::TriggerPolicy;

use super::bucket::{Bucket, Rate};
use super::{Cause, Rule, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Closed,
    /// The bucket ran out.
    Open {
        since: Time,
    },
    /// The stored state could not be read, so the bucket may have run out.
    Lost {
        since: Time,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Breaker {
    pub bucket: Bucket,
    pub state: State,
}

/// A breaker's no.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Denial {
    pub cause: Cause,
    /// How long until the same request would pass. `None` is never, or not without a person.
    pub wait: Option<Duration>,
}

impl Denial {
    /// Whether it is the one that opened the breaker.
    pub fn opened(&self) -> bool {
        matches!(self.cause, Cause::Opened { .. })
    }
}

impl Breaker {
    pub fn new(rate: Rate, now: Time) -> Self {
        Self { bucket: Bucket::full(rate, now), state: State::Closed }
    }

    /// The worst that a breaker of unknown state could be.
    pub fn lost(rule: &Rule, now: Time) -> Self {
        let state =
            if rule.trigger == TriggerPolicy::Normal { State::Lost { since: now } } else { State::Closed };
        Self { bucket: Bucket { credit: 0, at: now }, state }
    }

    pub fn open_since(&self) -> Option<Time> {
        match self.state {
            State::Closed => None,
            State::Open { since } | State::Lost { since } => Some(since),
        }
    }

    /// Lets time pass: the bucket fills, and a sleeping window ends.
    pub fn advance(&mut self, rule: &Rule, now: Time) {
        self.bucket.refill(rule.rate, now);
        if let State::Open { since } | State::Lost { since } = &mut self.state {
            // After a clock has gone back, the window must not last until it has caught up.
            *since = now.min(*since);
        }
        if self.sleep_left(rule) == Some(Duration::ZERO) {
            self.state = State::Closed;
        }
    }

    /// Says whether `cost` tokens could be taken now, and opens if they cannot. Takes none.
    pub fn check(&mut self, rule: &Rule, cost: u32, now: Time) -> Result<(), Denial> {
        self.advance(rule, now);
        let tokens = self.bucket.tokens(rule.rate);
        let cause = match (rule.trigger, self.state) {
            (TriggerPolicy::ForceClosed, _) => return Ok(()),
            (TriggerPolicy::ForceOpened, _) => return Err(Denial { cause: Cause::Forced, wait: None }),
            (_, State::Open { .. }) => Cause::Open,
            (_, State::Lost { .. }) => Cause::StateLost,
            (_, State::Closed) if cost <= tokens => return Ok(()),
            (TriggerPolicy::LimiterOnly, State::Closed) => Cause::Short { cost, tokens },
            (TriggerPolicy::Normal, State::Closed) => {
                self.state = State::Open { since: now };
                Cause::Opened { cost, tokens }
            }
        };
        let wait = self.sleep_left(rule).zip(self.bucket.wait_for(rule.rate, cost.max(1)));
        Err(Denial { cause, wait: wait.map(|(sleep, refill)| sleep.max(refill)) })
    }

    /// Follows an edit of the rule. An open breaker stays open, unless the rule can no longer be.
    pub fn adapt(&mut self, old: Rate, rule: &Rule, now: Time) {
        self.bucket.refill(old, now);
        self.bucket.resize(old, rule.rate);
        if matches!(rule.trigger, TriggerPolicy::LimiterOnly | TriggerPolicy::ForceClosed) {
            self.state = State::Closed;
        }
    }

    /// How long until it is closed. `None` is until a reset.
    fn sleep_left(&self, rule: &Rule) -> Option<Duration> {
        let Some(since) = self.open_since() else { return Some(Duration::ZERO) };
        Some(rule.window?.saturating_sub(self.bucket.at.saturating_sub(since)))
    }
}

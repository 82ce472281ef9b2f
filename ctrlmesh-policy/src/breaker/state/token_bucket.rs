//! A token bucket in exact integers: no rounding adds up, however often it is read.

use std::time::Duration;

use crate::breaker::rules::BucketRate;
use crate::breaker::time::EpochTime;

/// The level of a token bucket at the time `at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TokenBucket {
    /// The level, in a unit of which `interval` make one token, so that every nanosecond earns exactly `limit`.
    pub credit: u128,
    pub at: EpochTime,
}

impl TokenBucket {
    pub fn full(rate: BucketRate, now: EpochTime) -> Self {
        Self { credit: rate.to_credit(rate.burst), at: now }
    }

    /// Adds what has been earned by `now`. A clock that went back earns nothing, and costs nothing.
    pub fn refill(&mut self, rate: BucketRate, now: EpochTime) {
        let earned = now.saturating_sub(self.at).as_nanos().saturating_mul(rate.limit.into());
        *self = Self { credit: self.credit.saturating_add(earned).min(rate.to_credit(rate.burst)), at: now };
    }

    /// How many whole tokens the bucket holds.
    pub fn tokens(&self, rate: BucketRate) -> u32 {
        u32::try_from(self.credit / u128::from(rate.interval)).unwrap_or(u32::MAX)
    }

    pub fn take(&mut self, rate: BucketRate, tokens: u32) {
        self.credit = self.credit.saturating_sub(rate.to_credit(tokens));
    }

    pub fn give_back(&mut self, rate: BucketRate, tokens: u32) {
        self.credit = self.credit.saturating_add(rate.to_credit(tokens)).min(rate.to_credit(rate.burst));
    }

    /// How long until the bucket holds `tokens`. `None` means never.
    pub fn wait_for(&self, rate: BucketRate, tokens: u32) -> Option<Duration> {
        match rate.to_credit(tokens).saturating_sub(self.credit) {
            0 => Some(Duration::ZERO),
            _ if tokens > rate.burst || rate.limit == 0 => None,
            missing => u64::try_from(missing.div_ceil(rate.limit.into())).ok().map(Duration::from_nanos),
        }
    }

    /// Adapts the level to an edit of the rate. What was spent stays spent: only a larger `burst` adds tokens.
    pub fn resize(&mut self, old: BucketRate, new: BucketRate) {
        let part =
            self.credit % u128::from(old.interval) * u128::from(new.interval) / u128::from(old.interval);
        let tokens = self.tokens(old).saturating_add(new.burst.saturating_sub(old.burst));
        self.credit = (new.to_credit(tokens) + part).min(new.to_credit(new.burst));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn frequent_reads_lose_no_fraction_of_a_token() {
        let rate = BucketRate { burst: 1000, limit: 7, interval: 3 * SECOND };
        let mut bucket = TokenBucket { credit: 0, at: EpochTime::ZERO };
        for step in 0..=29_999 {
            bucket.refill(rate, EpochTime::from_millis(step));
        }
        assert_eq!((bucket.tokens(rate), bucket.wait_for(rate, 70)), (69, Some(Duration::from_millis(1))));
        bucket.refill(rate, EpochTime::from_secs(30));
        assert_eq!(bucket.tokens(rate), 70);
    }

    #[test]
    fn a_clock_that_steps_back_neither_fills_nor_stalls_the_bucket() {
        let rate = BucketRate { burst: 5, limit: 1, interval: SECOND };
        let mut bucket = TokenBucket { credit: 0, at: EpochTime::from_secs(1000) };
        bucket.refill(rate, EpochTime::from_secs(10));
        assert_eq!(bucket.tokens(rate), 0);
        bucket.refill(rate, EpochTime::from_secs(12));
        assert_eq!(bucket.tokens(rate), 2);
    }

    #[test]
    fn an_edit_adds_only_what_the_burst_grew_by() {
        let old = BucketRate { burst: 10, limit: 1, interval: SECOND };
        for (burst, expected) in [(10, 4), (15, 9), (6, 4), (2, 2)] {
            let new = BucketRate { burst, limit: 9, interval: 60 * SECOND };
            let mut bucket = TokenBucket::full(old, EpochTime::ZERO);
            bucket.take(old, 6);
            bucket.resize(old, new);
            assert_eq!(bucket.tokens(new), expected, "burst {burst}");
        }
    }

    #[test]
    fn the_largest_values_do_not_overflow() {
        let rate = BucketRate { burst: u32::MAX, limit: u32::MAX, interval: u64::MAX };
        let mut bucket = TokenBucket { credit: u128::MAX, at: EpochTime::ZERO };
        bucket.resize(rate, rate);
        bucket.refill(rate, EpochTime::MAX);
        assert_eq!(bucket.tokens(rate), u32::MAX);
    }
}

//! A token bucket in exact integers: no rounding adds up, however often it is read.

use std::time::Duration;

use super::Time;

/// The size of a bucket, and how fast it fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rate {
    pub burst: u32,
    pub limit: u32,
    /// In nanoseconds, and never zero.
    pub interval: u64,
}

impl Rate {
    /// For a rule that has no bucket.
    pub const NONE: Self = Self { burst: 0, limit: 0, interval: 1 };

    fn price(self, tokens: u32) -> u128 {
        u128::from(tokens) * u128::from(self.interval)
    }
}

/// What a bucket held at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bucket {
    /// A token is `interval` of these, so that every nanosecond earns exactly `limit`.
    pub credit: u128,
    pub at: Time,
}

impl Bucket {
    pub fn full(rate: Rate, now: Time) -> Self {
        Self { credit: rate.price(rate.burst), at: now }
    }

    /// Adds what has been earned by `now`. A clock that went back earns nothing, and costs nothing.
    pub fn refill(&mut self, rate: Rate, now: Time) {
        let earned = now.saturating_sub(self.at).as_nanos().saturating_mul(rate.limit.into());
        *self = Self { credit: self.credit.saturating_add(earned).min(rate.price(rate.burst)), at: now };
    }

    /// The whole tokens in it.
    pub fn tokens(&self, rate: Rate) -> u32 {
        u32::try_from(self.credit / u128::from(rate.interval)).unwrap_or(u32::MAX)
    }

    pub fn take(&mut self, rate: Rate, tokens: u32) {
        self.credit = self.credit.saturating_sub(rate.price(tokens));
    }

    pub fn give_back(&mut self, rate: Rate, tokens: u32) {
        self.credit = self.credit.saturating_add(rate.price(tokens)).min(rate.price(rate.burst));
    }

    /// How long until it holds `tokens`. `None` is never.
    pub fn wait_for(&self, rate: Rate, tokens: u32) -> Option<Duration> {
        match rate.price(tokens).saturating_sub(self.credit) {
            0 => Some(Duration::ZERO),
            _ if tokens > rate.burst || rate.limit == 0 => None,
            missing => u64::try_from(missing.div_ceil(rate.limit.into())).ok().map(Duration::from_nanos),
        }
    }

    /// Follows an edit of the rate. What was spent stays spent: only a larger `burst` adds tokens.
    pub fn resize(&mut self, old: Rate, new: Rate) {
        let part =
            self.credit % u128::from(old.interval) * u128::from(new.interval) / u128::from(old.interval);
        let tokens = self.tokens(old).saturating_add(new.burst.saturating_sub(old.burst));
        self.credit = (new.price(tokens) + part).min(new.price(new.burst));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn frequent_reads_lose_no_fraction_of_a_token() {
        let rate = Rate { burst: 1000, limit: 7, interval: 3 * SECOND };
        let mut bucket = Bucket { credit: 0, at: Time::ZERO };
        for step in 0..=29_999 {
            bucket.refill(rate, Time::from_millis(step));
        }
        assert_eq!((bucket.tokens(rate), bucket.wait_for(rate, 70)), (69, Some(Duration::from_millis(1))));
        bucket.refill(rate, Time::from_secs(30));
        assert_eq!(bucket.tokens(rate), 70);
    }

    #[test]
    fn a_clock_that_steps_back_neither_fills_nor_stalls_the_bucket() {
        let rate = Rate { burst: 5, limit: 1, interval: SECOND };
        let mut bucket = Bucket { credit: 0, at: Time::from_secs(1000) };
        bucket.refill(rate, Time::from_secs(10));
        assert_eq!(bucket.tokens(rate), 0);
        bucket.refill(rate, Time::from_secs(12));
        assert_eq!(bucket.tokens(rate), 2);
    }

    #[test]
    fn an_edit_adds_only_what_the_burst_grew_by() {
        let old = Rate { burst: 10, limit: 1, interval: SECOND };
        for (burst, expected) in [(10, 4), (15, 9), (6, 4), (2, 2)] {
            let new = Rate { burst, limit: 9, interval: 60 * SECOND };
            let mut bucket = Bucket::full(old, Time::ZERO);
            bucket.take(old, 6);
            bucket.resize(old, new);
            assert_eq!(bucket.tokens(new), expected, "burst {burst}");
        }
    }

    #[test]
    fn the_largest_values_do_not_overflow() {
        let rate = Rate { burst: u32::MAX, limit: u32::MAX, interval: u64::MAX };
        let mut bucket = Bucket { credit: u128::MAX, at: Time::ZERO };
        bucket.resize(rate, rate);
        bucket.refill(rate, Time::MAX);
        assert_eq!(bucket.tokens(rate), u32::MAX);
    }
}

//! The size and refill rate of a rule's token bucket.

/// The size of a bucket, and how fast it fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BucketRate {
    pub burst: u32,
    pub limit: u32,
    /// The time in which the bucket earns `limit` tokens, in nanoseconds. It is never zero.
    pub interval: u64,
}

impl BucketRate {
    /// The rate of a rule that has no bucket.
    pub const NONE: Self = Self { burst: 0, limit: 0, interval: 1 };

    /// Converts `tokens` to the unit in which a bucket keeps its level.
    pub(crate) fn to_credit(self, tokens: u32) -> u128 {
        u128::from(tokens) * u128::from(self.interval)
    }
}

//! The counts of requests from which a rollout judges a revision, and their arithmetic.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// No count grows past what a status can hold, whatever a report says.
const MAX_COUNT: u64 = 1 << 52;

/// Counts of requests. Those for Leases are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RequestCounts {
    /// The time that they were counted over, in milliseconds.
    #[schemars(with = "i64")]
    pub millis: u64,
    /// All requests.
    #[schemars(with = "i64")]
    pub requests: u64,
    /// Those that failed.
    #[schemars(with = "i64")]
    pub errors: u64,
    /// Writes, deletes included.
    #[schemars(with = "i64")]
    pub writes: u64,
    /// The objects that they removed.
    #[schemars(with = "i64")]
    pub deletes: u64,
}

impl RequestCounts {
    /// What has been added since `earlier`. If any count has gone down, the agent has restarted, and all is new.
    pub fn since(self, earlier: Self) -> Self {
        let has_grown = self.counts().iter().zip(earlier.counts()).all(|(now, then)| *now >= then);
        if has_grown { self.combine(earlier, u64::saturating_sub) } else { self }
    }

    /// The sum of both.
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    fn counts(self) -> [u64; 5] {
        [self.millis, self.requests, self.errors, self.writes, self.deletes]
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        let [millis, requests, errors, writes, deletes] = std::array::from_fn(|index| {
            operation(self.counts()[index], other.counts()[index]).min(MAX_COUNT)
        });
        Self { millis, requests, errors, writes, deletes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restarted_agent_counts_from_nothing() {
        let tally = |millis, deletes| RequestCounts { millis, deletes, ..RequestCounts::default() };
        assert_eq!(tally(30, 5).since(tally(10, 2)), tally(20, 3));
        assert_eq!(tally(5, 4).since(tally(10, 2)), tally(5, 4));
        assert_eq!(tally(u64::MAX, 0).plus(tally(1, 0)), tally(MAX_COUNT, 0));
    }
}

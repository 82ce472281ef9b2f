//! The counts of requests from which a rollout judges a revision, and their arithmetic.

use super::Tally;

/// No count grows past what a status can hold, whatever a report says.
const MOST: u64 = 1 << 52;

impl Tally {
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
        let [millis, requests, errors, writes, deletes] =
            std::array::from_fn(|index| operation(self.counts()[index], other.counts()[index]).min(MOST));
        Self { millis, requests, errors, writes, deletes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restarted_agent_counts_from_nothing() {
        let tally = |millis, deletes| Tally { millis, deletes, ..Tally::default() };
        assert_eq!(tally(30, 5).since(tally(10, 2)), tally(20, 3));
        assert_eq!(tally(5, 4).since(tally(10, 2)), tally(5, 4));
        assert_eq!(tally(u64::MAX, 0).plus(tally(1, 0)), tally(MOST, 0));
    }
}

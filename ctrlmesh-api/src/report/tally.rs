//! The counts in a report, from which a rollout judges a revision.

use crate::activity::{Activity, DRY_RUN, FORWARDED, Requests};
use crate::resource::Tally;

/// The refusals that count against the operator. Those for an outage, a pause or a handover are not its doing.
const EARNED: [&str; 5] = ["breaker", "outside_shard", "fault", "bad_request", "no_dry_run"];
/// Every healthy operator meets these: not found, conflict, and a version that has expired.
const ROUTINE: [u16; 3] = [404, 409, 410];
/// No count grows past what a status can hold, whatever a report says.
const MOST: u64 = 1 << 52;

impl Tally {
    /// What an agent has seen since it started.
    pub fn of(activity: &Activity) -> Self {
        let sum = |test: fn(&Requests) -> bool| {
            activity.requests.iter().filter(|it| counts(it) && test(it)).map(|it| it.count).sum()
        };
        Self {
            millis: (activity.uptime_seconds * 1000.0) as u64,
            requests: sum(|_| true),
            errors: sum(|it| it.code >= 400 && !ROUTINE.contains(&it.code)),
            writes: sum(is_write),
            deletes: activity.removed,
        }
    }

    /// What has been added since `earlier`. If any count has gone down, the agent has restarted, and all is new.
    pub fn since(self, earlier: Self) -> Self {
        let has_grown = self.counts().iter().zip(earlier.counts()).all(|(now, then)| *now >= then);
        if has_grown { self.combine(earlier, u64::saturating_sub) } else { self }
    }

    /// The sum of the two.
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

/// Whether these requests count. Those for Leases do not, since leader election would drown out the operator's work.
fn counts(requests: &Requests) -> bool {
    let outcome = requests.outcome.as_str();
    (requests.group.as_str(), requests.resource.as_str()) != ("coordination.k8s.io", "leases")
        && ([FORWARDED, DRY_RUN].contains(&outcome) || EARNED.contains(&outcome))
}

fn is_write(requests: &Requests) -> bool {
    let is_review = matches!(requests.group.as_str(), "authentication.k8s.io" | "authorization.k8s.io");
    !is_review && !matches!(requests.verb.as_str(), "get" | "list" | "watch")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::refusal::Refusal;

    #[test]
    fn only_what_tells_of_the_operator_is_counted() {
        let outside = Refusal::OutsideShard(String::new()).outcome();
        let paused = Refusal::Paused(String::new()).outcome();
        let requests = [
            ("list", "", "pods", 200, FORWARDED, 1),
            ("update", "", "pods", 409, FORWARDED, 2),
            ("update", "", "pods", 422, DRY_RUN, 4),
            ("deletecollection", "", "pods", 403, outside, 8),
            ("create", "authorization.k8s.io", "subjectaccessreviews", 201, FORWARDED, 16),
            ("update", "coordination.k8s.io", "leases", 500, FORWARDED, 32),
            ("delete", "", "pods", 429, paused, 64),
        ];
        let requests = requests.map(|(verb, group, resource, code, outcome, count)| Requests {
            cluster: String::new(),
            verb: verb.into(),
            group: group.into(),
            resource: resource.into(),
            code,
            outcome: outcome.into(),
            count,
        });
        let activity =
            Activity { uptime_seconds: 1.5, removed: 50, requests: requests.into(), ..Activity::default() };
        assert_eq!(
            Tally::of(&activity),
            Tally { millis: 1500, requests: 31, errors: 12, writes: 14, deletes: 50 }
        );
    }

    #[test]
    fn the_tally_in_a_report_of_release_0_1_0_is_read() {
        let stored = r#"{"version":1,"tally":{"millis":5,"requests":4,"errors":3,"writes":2,"deletes":1}}"#;
        let report: crate::report::Report = crate::report::decode(stored).unwrap();
        assert_eq!(report.tally.map(Tally::counts), Some([5, 4, 3, 2, 1]));
    }

    #[test]
    fn a_restarted_agent_counts_from_nothing() {
        let tally = |millis, deletes| Tally { millis, deletes, ..Tally::default() };
        assert_eq!(tally(30, 5).since(tally(10, 2)), tally(20, 3));
        assert_eq!(tally(5, 4).since(tally(10, 2)), tally(5, 4));
        assert_eq!(tally(u64::MAX, 0).plus(tally(1, 0)), tally(MOST, 0));
    }
}

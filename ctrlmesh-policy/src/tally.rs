//! Which of an agent's requests count when a rollout judges a revision.

use ctrlmesh_api::resource::Tally;

use crate::activity::{Activity, DRY_RUN, FORWARDED, Requests};

/// The refusals that the operator has brought on itself. An outage, a pause or a handover says nothing of it.
const EARNED: [&str; 5] = ["breaker", "outside_shard", "fault", "bad_request", "no_dry_run"];

/// Every healthy operator meets these: not found, conflict, and a version that has expired.
const ROUTINE: [u16; 3] = [404, 409, 410];

/// Leader election would drown out the operator's work.
fn counts(requests: &Requests) -> bool {
    let outcome = requests.outcome.as_str();
    (requests.group.as_str(), requests.resource.as_str()) != ("coordination.k8s.io", "leases")
        && ([FORWARDED, DRY_RUN].contains(&outcome) || EARNED.contains(&outcome))
}

impl Activity {
    /// What an agent has seen since it started.
    pub fn tally(&self) -> Tally {
        let sum = |test: fn(&Requests) -> bool| {
            self.requests.iter().filter(|it| counts(it) && test(it)).map(|it| it.count).sum()
        };
        Tally {
            millis: (self.uptime_seconds * 1000.0) as u64,
            requests: sum(|_| true),
            errors: sum(|it| it.code >= 400 && !ROUTINE.contains(&it.code)),
            writes: sum(Requests::are_writes),
            deletes: self.removed,
        }
    }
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
            activity.tally(),
            Tally { millis: 1500, requests: 31, errors: 12, writes: 14, deletes: 50 }
        );
    }
}

//! Sums up an agent's requests into the [`RequestCounts`] by which a rollout judges a revision.

use ctrlmesh_api::resource::RequestCounts;

use ctrlmesh_wire::request::is_election_resource;

use crate::activity::{AgentActivity, DRY_RUN, FORWARDED, RequestCount};

/// The outcomes of refusals that the operator itself has caused. An outage, a pause or a handover says nothing about
/// the operator.
const CAUSED_BY_OPERATOR: [&str; 5] = ["breaker", "outside_shard", "fault", "bad_request", "no_dry_run"];

/// The status codes that every healthy operator meets: not found, conflict, and a version that has expired.
const ROUTINE_CODES: [u16; 3] = [404, 409, 410];

/// Whether `requests` say something about the operator. Leases are left out, since leader election would outnumber its
/// real work. So are the apiserver's own 429s, which tell of its load or of a PodDisruptionBudget. Clients send those
/// requests again, so as successes they would water down the errors and inflate the writes.
fn is_counted(requests: &RequestCount) -> bool {
    let outcome = requests.outcome.as_str();
    let is_answered = [FORWARDED, DRY_RUN].contains(&outcome) && requests.code != 429;
    !is_election_resource(&requests.group, &requests.resource)
        && (is_answered || CAUSED_BY_OPERATOR.contains(&outcome))
}

impl AgentActivity {
    /// The totals since the agent started, of the requests that count for a rollout.
    pub fn tally(&self) -> RequestCounts {
        let sum = |test: fn(&RequestCount) -> bool| {
            self.requests.iter().filter(|it| is_counted(it) && test(it)).map(|it| it.count).sum()
        };
        RequestCounts {
            millis: (self.uptime_seconds * 1000.0) as u64,
            requests: sum(|_| true),
            errors: sum(|it| it.code >= 400 && !ROUTINE_CODES.contains(&it.code)),
            writes: sum(RequestCount::are_writes),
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
        let breaker = Refusal::Breaker { message: String::new(), code: 429, retry_after: None }.outcome();
        let relayed = Refusal::Relayed { code: 429, said: String::new() }.outcome();
        let requests = [
            ("list", "", "pods", 200, FORWARDED, 1),
            ("update", "", "pods", 409, FORWARDED, 2),
            ("update", "", "pods", 422, DRY_RUN, 4),
            ("deletecollection", "", "pods", 403, outside, 8),
            ("create", "authorization.k8s.io", "subjectaccessreviews", 201, FORWARDED, 16),
            ("update", "coordination.k8s.io", "leases", 500, FORWARDED, 32),
            ("update", "coordination.k8s.io", "leasecandidates", 500, FORWARDED, 2048),
            ("delete", "", "pods", 429, paused, 64),
            ("update", "", "pods", 429, FORWARDED, 128),
            ("update", "", "pods", 429, DRY_RUN, 256),
            ("delete", "", "pods", 429, relayed, 512),
            ("delete", "", "pods", 429, breaker, 1000),
        ];
        let requests = requests.map(|(verb, group, resource, code, outcome, count)| RequestCount {
            cluster: Default::default(),
            verb: verb.into(),
            group: group.into(),
            resource: resource.into(),
            code,
            outcome: outcome.into(),
            count,
        });
        let activity = AgentActivity {
            uptime_seconds: 1.5,
            removed: 50,
            requests: requests.into(),
            ..AgentActivity::default()
        };
        assert_eq!(
            activity.tally(),
            RequestCounts { millis: 1500, requests: 1031, errors: 1012, writes: 1014, deletes: 50 }
        );
    }
}

//! Limits on how much of the node agent one pod may use, since it shares the agent with others.
//!
//! Memory is bounded by fixed limits. Disk and file descriptors vary from node to node, so there the rule is that the
//! more a pod holds, the more it must leave free: one that holds little is served whatever the others do.

use ctrlmesh_wire::request::{RequestInfo, Verb};

use crate::refusal::Refusal;

/// How many requests for Leases may pass a full budget, so that a flood does not cost an operator its leadership.
const EXTRA_LEASE_REQUESTS: u64 = 64;
/// How many file descriptors no pod's connection may take. They are kept for state files, and for enrolling another
/// pod.
const SPARE_DESCRIPTORS: u64 = 128;

/// How much of the node agent each pod may use. All the pods of a node have the same limits.
#[derive(Clone, Copy, Debug)]
pub struct PodBudgetLimits {
    /// The number of requests whose replies have yet to be sent in full. An open watch is one.
    pub requests: u64,
    /// The bytes that the agent has ready for the pod, and cannot send until the pod reads. A stalled reply counts
    /// with all that the apiserver may send after it.
    pub unread_bytes: u64,
    /// The bytes of filtered lists that are held on disk.
    pub spooled_bytes: u64,
}

impl PodBudgetLimits {
    /// Whether a pod that has `requests` in flight and `unread` bytes may make another.
    pub fn admit(&self, requests: u64, unread: u64, is_election: bool) -> Result<(), Refusal> {
        if requests < self.requests && unread < self.unread_bytes
            || requests < self.requests.saturating_add(EXTRA_LEASE_REQUESTS) && is_election
        {
            Ok(())
        } else if requests >= self.requests {
            Err(over_limit(format!("it has {requests} requests and watches open"), "requests"))
        } else {
            Err(unread_too_much(unread))
        }
    }

    /// Whether a reply may go on, when it accounts for `own` of the pod's `unread` bytes. Refusing new requests is not
    /// enough, since watches that are open can stall later.
    pub fn pass_on(&self, unread: u64, own: u64) -> Result<(), Refusal> {
        if own > 0 && unread / 2 >= self.unread_bytes { Err(unread_too_much(unread)) } else { Ok(()) }
    }

    /// Whether a pod may have `spooled` bytes on a disk that has `free` more.
    pub fn spool(&self, spooled: u64, free: u64) -> Result<(), Refusal> {
        let held = || format!("its lists would take {} MiB of the node's disk", spooled >> 20);
        if spooled > self.spooled_bytes {
            Err(over_limit(held(), "spoolMiB"))
        } else if spooled > free {
            Err(Refusal::OverBudget(format!("{}, which has only {} MiB free", held(), free >> 20)))
        } else {
            Ok(())
        }
    }
}

/// Whether `request` may be part of leader election.
pub fn is_election(request: &RequestInfo) -> bool {
    request.is_for_election() && !matches!(request.verb, Verb::List | Verb::Watch)
}

/// Whether a pod with `load` connections and requests may have descriptor `number`, of a process's `limit`.
///
/// The kernel gives out the lowest number that is free. So this leaves the highest numbers to the pods with the least
/// load, without counting descriptors.
pub fn affords_descriptor(number: u64, limit: u64, load: u64) -> bool {
    let shared = limit.saturating_sub(SPARE_DESCRIPTORS);
    number < shared - load.min(shared / 2)
}

fn unread_too_much(unread: u64) -> Refusal {
    over_limit(format!("it has left {} MiB of replies unread", unread >> 20), "unreadMiB")
}

fn over_limit(why: String, value: &str) -> Refusal {
    Refusal::OverBudget(format!("{why} (the chart's nodeAgent.perPod.{value} sets the limit)"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::request;

    const LIMITS: PodBudgetLimits =
        PodBudgetLimits { requests: 10, unread_bytes: 1 << 20, spooled_bytes: 100 };

    #[test]
    fn only_an_election_passes_a_full_budget_and_not_without_end() {
        let leases = "/apis/coordination.k8s.io/v1/namespaces/a/leases";
        let admits = |requests, unread, line: &str| {
            LIMITS.admit(requests, unread, is_election(&request(line))).is_ok()
        };
        for line in ["GET /api/v1/pods".to_owned(), format!("GET {leases}?watch=1")] {
            assert!(admits(9, (1 << 20) - 1, &line));
            assert!(!admits(10, 0, &line) && !admits(0, 1 << 20, &line));
        }
        let renewal = format!("PUT {leases}/lock");
        assert!(admits(9 + EXTRA_LEASE_REQUESTS, u64::MAX, &renewal));
        assert!(!admits(10 + EXTRA_LEASE_REQUESTS, 0, &renewal));
    }

    #[test]
    fn only_replies_that_lag_are_cut_and_only_at_twice_the_limit() {
        assert!(LIMITS.pass_on((2 << 20) - 1, 1 << 20).is_ok());
        assert!(LIMITS.pass_on(u64::MAX, 0).is_ok());
        assert!(LIMITS.pass_on(2 << 20, 1).is_err());
    }

    #[test]
    fn a_pod_leaves_as_much_disk_as_it_takes() {
        assert!(LIMITS.spool(100, 100).is_ok());
        assert!(LIMITS.spool(101, u64::MAX).is_err());
        assert!(LIMITS.spool(50, 49).is_err());
    }

    #[test]
    fn floods_leave_descriptors_to_a_pod_that_has_fewer() {
        for (limit, floods) in [(1024, 1), (1024, 5), (65_536, 100)] {
            let (mut used, mut load) = (0, 0);
            while affords_descriptor(used, limit, load) {
                (used, load) = (used + floods, load + 1);
            }
            assert!(used + SPARE_DESCRIPTORS < limit);
            assert!((0..load / 3).all(|own| affords_descriptor(used + own, limit, own)), "{limit}, {floods}");
        }
        assert!(affords_descriptor(200, 4096, 10_000), "watches share connections");
    }
}

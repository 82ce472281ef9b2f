//! Which writes the fence refuses, and when it is confirmed.

use std::time::Instant;

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::is_conclusive_status;

use super::*;
use crate::fence::{WriteFence, WritePermit};
use crate::lease::AgentLease;
use crate::orders::Orders;
use crate::report::AgentReport;
use crate::shard_version::ShardVersion;
use crate::testing::request;

const KEPT: &str = "PUT /api/v1/namespaces/a/pods/p";
const LOST: &str = "PUT /api/v1/namespaces/b/pods/p";

fn before() -> ShardVersion {
    namespaces(&["pods"], &["a", "b", HOME])
}

fn after() -> ShardVersion {
    namespaces(&["pods"], &["a"])
}

fn ordering(hold: ShardVersion, fence: FenceMode) -> AgentLease {
    let orders = Orders { serial: 1, grant: Some(hold), switch: true, fence, ..Orders::default() };
    AgentLease { orders: Some(orders), ..AgentLease::default() }
}

fn fenced() -> AgentLease {
    ordering(before(), FenceMode::Keeping(vec![after()]))
}

impl WriteFence {
    fn started(now: Instant) -> Self {
        Self::started_with(before(), now)
    }

    fn started_with(hold: ShardVersion, now: Instant) -> Self {
        let (mut fence, mut lease) =
            (Self::new(HOME, None, Vec::new(), now), ordering(hold, FenceMode::Open));
        fence.apply_orders(&lease);
        assert_eq!(fence.offered_shard(&lease), None, "it must report its shard before it starts with it");
        lease.report = Some(AgentReport { handover: fence.progress(now), ..AgentReport::default() });
        fence.exchange(&lease, now);
        fence
    }

    fn exchange(&mut self, lease: &AgentLease, now: Instant) {
        if let Some(offer) = self.offered_shard(lease) {
            self.accept_shard(offer.clone());
        }
        self.apply_orders(lease);
        self.renewed(&self.progress(now), now);
    }

    fn send(&mut self, line: &str, now: Instant) -> Result<WritePermit, Refusal> {
        let write = request(line);
        self.begin(Some(&write), &write.name, now)
    }
}

#[test]
fn a_fence_takes_a_whole_namespace_and_outlasts_the_switch() {
    let now = Instant::now();
    let mut fence = WriteFence::started(now);
    for lease in [fenced(), ordering(after(), FenceMode::Open)] {
        fence.exchange(&lease, now);
        for (line, passes) in [
            (KEPT, true),
            (LOST, false),
            ("POST /api/v1/namespaces/b/configmaps", false),
            ("POST /api/v1/namespaces/ops/events", true),
            ("PUT /api/v1/namespaces/never-held/pods/p", true),
            ("PUT /api/v1/nodes/b", true),
        ] {
            assert_eq!(fence.send(line, now).is_ok(), passes, "{line}");
        }
    }
    fence.exchange(&ordering(before(), FenceMode::Open), now);
    assert!(fence.send(LOST, now).is_ok(), "it has been given back");
}

#[test]
fn a_fence_is_confirmed_when_the_writes_before_it_have_ended() {
    let now = Instant::now();
    let mut fence = WriteFence::started(now);
    let earlier = fence.send(LOST, now).unwrap();
    fence.exchange(&fenced(), now);
    let _later = fence.send(KEPT, now).unwrap();
    assert!(!fence.progress(now).drained);
    assert!(fence.end(earlier) && fence.progress(now).drained);
}

#[test]
fn a_write_with_no_verdict_holds_up_its_own_fence_for_a_request_timeout() {
    let now = Instant::now();
    for (line, at_once) in [(KEPT, true), (LOST, false)] {
        let mut fence = WriteFence::started(now);
        let permit = fence.send(line, now).unwrap();
        fence.abandon(permit, Some(&request(line)), now);
        fence.exchange(&fenced(), now);
        assert_eq!([now, now + REQUEST_TIMEOUT].map(|it| fence.progress(it).drained), [at_once, true]);
    }
}

#[test]
fn no_server_error_is_a_verdict() {
    assert!([200, 201, 403, 404, 409, 422, 429].into_iter().all(is_conclusive_status));
    assert!(![500, 502, 503, 504, 520].into_iter().any(is_conclusive_status));
}

#[test]
fn writes_that_keep_failing_behind_a_fence_hold_up_only_the_next() {
    let now = Instant::now();
    let mut fence = WriteFence::started(now);
    fence.exchange(&fenced(), now);
    for line in (0..100).map(|number| format!("{KEPT}{number}")).chain(["PUT /api/v1/nodes/n".to_owned()]) {
        let permit = fence.send(&line, now).unwrap();
        fence.abandon(permit, Some(&request(&line)), now);
    }
    assert!(fence.progress(now).drained);
    fence.exchange(&ordering(before(), FenceMode::Closed), now);
    assert!(!fence.progress(now).drained);
}

#[test]
fn a_new_process_confirms_a_fence_at_once_only_if_the_last_one_finished() {
    let now = Instant::now();
    for finished in [false, true] {
        let mut fence = WriteFence::new(HOME, Some(before()), Vec::new(), now);
        assert_eq!(fence.send(KEPT, now).err(), Some(Refusal::LeaseExpired));
        let handover = HandoverProgress { held: Some(before()), finished, ..HandoverProgress::default() };
        fence.exchange(
            &AgentLease { report: Some(AgentReport { handover, ..AgentReport::default() }), ..fenced() },
            now,
        );
        assert_eq!(fence.progress(now).drained, finished);
    }
}

#[test]
fn writes_stop_before_the_lease_expires() {
    let now = Instant::now();
    let mut fence = WriteFence::started(now);
    assert!(fence.send(KEPT, now + 2 * ctrlmesh_api::lease::RENEW_INTERVAL).is_ok());
    assert_eq!(fence.send(KEPT, now + WRITE_WINDOW).err(), Some(Refusal::LeaseExpired));
    assert!(WRITE_WINDOW < ctrlmesh_api::lease::LEASE_DURATION);
}

#[test]
fn an_unsharded_pod_writes_without_its_lease_until_it_is_fenced() {
    let (now, later) = (Instant::now(), Instant::now() + 100 * WRITE_WINDOW);
    let mut fence = WriteFence::started_with(unsharded(), now);
    assert!(fence.send(KEPT, later).is_ok());
    fence.exchange(&ordering(unsharded(), FenceMode::Closed), now);
    assert!(fence.send(KEPT, now).is_err() && fence.send(KEPT, later).is_err());

    for (held, writes) in [(unsharded(), true), (before(), false)] {
        let mut restarted = WriteFence::new(HOME, Some(held), Vec::new(), now);
        assert!(restarted.send(KEPT, now).is_err(), "an earlier process may have confirmed a fence");
        restarted.resume_unrestricted();
        assert_eq!(restarted.send(KEPT, now).is_ok(), writes);
    }
}

#[test]
fn orders_with_no_serial_open_no_fence() {
    let now = Instant::now();
    let mut fence = WriteFence::started(now);
    fence.exchange(&AgentLease { orders: Some(Orders::default()), ..AgentLease::default() }, now);
    assert!(matches!(fence.send(KEPT, now), Err(Refusal::Fenced(_))));
}

#[test]
fn a_standby_makes_only_the_writes_that_every_shard_may() {
    let now = Instant::now();
    let mut fence = WriteFence::started(now);
    fence.exchange(&ordering(before(), FenceMode::Standby), now);
    assert!(fence.send(KEPT, now).is_err() && fence.send("POST /api/v1/namespaces/ops/secrets", now).is_ok());
}

#[test]
fn a_pod_that_holds_other_than_its_orders_say_writes_nothing() {
    let now = Instant::now();
    let mut fence = WriteFence::started(now);
    let orders = Orders { serial: 2, grant: Some(unsharded()), ..Orders::default() };
    fence.exchange(&AgentLease { orders: Some(orders), ..AgentLease::default() }, now);
    assert!(matches!(fence.send(KEPT, now), Err(Refusal::Fenced(_))));
    assert_eq!(fence.progress(now).held, Some(before()));
}

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ctrlmesh_api::resource::keys;
use ctrlmesh_policy::assignment::ShardAssignment;
use ctrlmesh_wire::filter::ReplyKind;
use serde_json::json;

use super::*;
use crate::testing::request;

const PODS: &str = "/api/v1/pods?";
const SECRETS: &str = "/api/v1/secrets?";
const LIST: RelistDecision = RelistDecision::Relist { is_streaming: false };
const STREAM: &str =
    "watch=1&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";

/// A shard of the Pods and Secrets in these namespaces.
fn shard(namespaces: &[&str]) -> HeldShard {
    let spec = json!({"limits": [{
        "relateResources": [{"apiGroups": [""], "resources": ["pods", "secrets"]}],
        "selector": {"matchExpressions": [{"key": keys::NAMESPACE, "operator": "In", "values": namespaces}]},
    }]});
    let assignment = ShardAssignment::Shard { name: "a".into(), spec: serde_json::from_value(spec).unwrap() };
    HeldShard::follow(None, &assignment).unwrap()
}

/// Drives a tracker as the agent would. A watch's handle is its target.
struct TrackerFixture {
    tracker: RelistTracker<String>,
    now: Instant,
}

impl TrackerFixture {
    fn new() -> Self {
        let now = Instant::now();
        Self { tracker: RelistTracker::new("home", false, now), now }
    }

    fn restart(&mut self) {
        let stored = self.tracker.to_stored().map(|record| serde_json::to_vec(&record).unwrap());
        self.tracker = RelistTracker::new("home", true, self.now);
        stored
            .into_iter()
            .for_each(|stored| self.tracker.resume(StoredRelistState::decode(&stored).unwrap(), self.now));
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.tracker.advance(self.now);
    }

    fn hand_over(&mut self) -> Vec<String> {
        let mut ended = self.tracker.switch(&shard(&["kept", "lost"]), &shard(&["kept", "gained"]), self.now);
        ended.sort();
        ended
    }

    fn read(&mut self, target: &str) -> (InformerKey, RequestInfo, RelistDecision) {
        let (request, query) =
            (request(&format!("GET {target}")), QueryString::new(target.split_once('?').unwrap().1));
        let key = InformerKey::of(&request, &query);
        let decision = self.tracker.decide(key, &request, &query);
        (key, request, decision)
    }

    /// Lists, while the resource is at `version`.
    fn list(&mut self, target: &str, version: u64) -> RelistDecision {
        let (key, request, decision) = self.read(target);
        if decision == LIST && self.tracker.needs_min_resource_version(&request) {
            self.tracker.record_min_resource_version(&request, Some(version));
        }
        if self.tracker.begin_read(key) {
            self.tracker.end_read(
                key,
                if decision == RelistDecision::Expire { ReadOutcome::Otherwise } else { ReadOutcome::Listed },
                self.now,
            );
        }
        decision
    }

    fn open(&mut self, target: &str) -> (RelistDecision, WatchId) {
        let (key, request, decision) = self.read(target);
        let id = self.tracker.watch_started(key, &request, decision, target.to_owned(), self.now);
        if decision == RelistDecision::Expire {
            self.tracker.watch_ended(id, self.now);
        }
        (decision, id)
    }

    fn watch(&mut self, collection: &str, version: u64) -> RelistDecision {
        self.open(&format!("{collection}watch=1&resourceVersion={version}")).0
    }

    fn relist(&mut self, collection: &str, version: u64) {
        assert_eq!(
            (self.list(collection, version), self.watch(collection, version)),
            (LIST, RelistDecision::Pass)
        );
    }

    fn may_write(&mut self, namespace: &str) -> bool {
        self.wait(CACHE_SYNC_DELAY);
        !self.tracker.refuses(&request(&format!("DELETE /api/v1/namespaces/{namespace}/pods/a")), "a")
    }
}

#[test]
fn with_no_handover_only_watches_are_of_interest_and_nothing_is_stored() {
    let mut agent = TrackerFixture::new();
    assert_eq!(agent.watch(PODS, 5), RelistDecision::Pass);
    assert!(!agent.tracker.tracks_lists() && !agent.tracker.is_relisting() && !agent.tracker.take_unsaved());
}

#[test]
fn only_watches_that_now_show_something_else_are_ended() {
    let mut agent = TrackerFixture::new();
    let in_namespace = |namespace: &str| format!("/api/v1/namespaces/{namespace}/pods?watch=1");
    for target in ["kept", "lost", "gained", "foreign"].map(in_namespace) {
        agent.open(&target);
    }
    agent.open("/api/v1/pods?watch=1");
    agent.open("/api/v1/services?watch=1");
    assert_eq!(
        agent.hand_over(),
        [in_namespace("gained"), in_namespace("lost"), "/api/v1/pods?watch=1".into()]
    );
    assert_eq!(agent.watch("/api/v1/services?", 1), RelistDecision::Pass);

    agent.relist(PODS, 9);
    assert!(!agent.may_write("gained"));
    agent.relist("/api/v1/namespaces/gained/pods?", 9);
    assert!(agent.may_write("gained"), "the watch on what was lost is not waited for");
}

#[test]
fn writes_to_what_was_gained_wait_for_the_last_informer() {
    let mut agent = TrackerFixture::new();
    agent.watch(PODS, 5);
    agent.watch(SECRETS, 5);
    agent.hand_over();
    assert_eq!(agent.tracker.awaited(agent.now), ["pods", "secrets"]);
    agent.relist(PODS, 9);
    agent.list(SECRETS, 9);
    assert!(!agent.may_write("gained") && agent.may_write("kept"));
    assert_eq!(agent.tracker.awaited(agent.now), ["secrets"]);
    for (write, is_refused) in [
        ("POST /apis/apps/v1/namespaces/gained/deployments", true),
        ("POST /apis/apps/v1/namespaces/kept/deployments", false),
        ("POST /apis/apps/v1/namespaces/home/deployments", false),
        ("DELETE /api/v1/pods", true),
    ] {
        assert_eq!(agent.tracker.refuses(&request(write), ""), is_refused, "{write}");
    }

    agent.watch(SECRETS, 9);
    agent.wait(CACHE_SYNC_DELAY / 2);
    assert!(agent.tracker.is_relisting());
    assert!(agent.may_write("gained") && agent.tracker.awaited(agent.now).is_empty());
}

#[test]
fn what_was_read_before_is_expired_and_what_was_read_since_is_not() {
    let mut agent = TrackerFixture::new();
    agent.hand_over();
    let page = |rv: i64| {
        let token = json!({"v": "meta.k8s.io/v1", "rv": rv, "start": "kept/a\0"}).to_string();
        format!("{PODS}limit=1&continue={}", URL_SAFE_NO_PAD.encode(token))
    };
    let exact = |rv: u64| format!("{PODS}resourceVersion={rv}&resourceVersionMatch=Exact");
    assert_eq!(
        (agent.watch(PODS, 8), agent.list(&page(8), 9)),
        (RelistDecision::Expire, RelistDecision::Expire)
    );

    assert_eq!(agent.list(&format!("{PODS}resourceVersion=8"), 9), LIST);
    for old in [page(8), page(-1), exact(8), format!("{PODS}watch=1&resourceVersion=8")] {
        assert_eq!(agent.read(&old).2, RelistDecision::Expire, "{old}");
    }
    for new in
        [page(9), exact(10), format!("{PODS}continue=opaque"), format!("{PODS}watch&resourceVersion=10")]
    {
        assert_eq!(agent.read(&new).2, RelistDecision::Pass, "{new}");
    }

    agent.wait(INFORMER_TIMEOUT);
    assert_eq!(agent.watch(PODS, 8), RelistDecision::Expire);
    agent.wait(EXPIRY_PERIOD);
    assert_eq!((agent.watch(PODS, 8), agent.tracker.to_stored()), (RelistDecision::Pass, None));
    assert!(!agent.tracker.tracks_lists());
}

#[test]
fn a_resource_that_nobody_writes_is_relisted_once_and_by_each_informer() {
    let mut agent = TrackerFixture::new();
    let other = format!("{SECRETS}labelSelector=a&");
    agent.watch(SECRETS, 5);
    agent.watch(&other, 5);
    agent.hand_over();
    agent.relist(SECRETS, 5);
    assert_eq!(agent.watch(&other, 5), RelistDecision::Expire);
    assert!(!agent.may_write("gained"));
    agent.relist(&other, 5);
    assert!(agent.may_write("gained"));
    assert_eq!(agent.watch(SECRETS, 5), RelistDecision::Pass);
}

#[test]
fn versions_that_go_backwards_cost_one_more_relist() {
    let mut agent = TrackerFixture::new();
    agent.hand_over();
    agent.relist(PODS, 900);
    assert_eq!(agent.watch(PODS, 20), RelistDecision::Expire);
    agent.relist(PODS, 20);
}

#[test]
fn informers_with_the_same_key_are_each_waited_for() {
    let mut agent = TrackerFixture::new();
    agent.watch(PODS, 5);
    agent.watch(PODS, 5);
    agent.hand_over();
    agent.list(PODS, 9);
    for _ in 0..3 {
        let (_, id) = agent.open("/api/v1/pods?watch=1&resourceVersion=9");
        agent.tracker.watch_ended(id, agent.now);
        assert!(!agent.may_write("gained"));
    }
    agent.watch(PODS, 9);
    agent.relist(PODS, 9);
    assert!(agent.may_write("gained"));
}

#[test]
fn an_informer_between_two_watches_is_waited_for_while_it_shows_signs_of_life() {
    let mut agent = TrackerFixture::new();
    let (_, id) = agent.open("/api/v1/pods?watch=1");
    agent.tracker.watch_ended(id, agent.now);
    agent.hand_over();
    let (key, ..) = agent.read(PODS);
    for (takes, then) in [
        (Duration::ZERO, INFORMER_TIMEOUT / 2),
        (INFORMER_TIMEOUT * 3, INFORMER_TIMEOUT / 2),
        (Duration::ZERO, INFORMER_TIMEOUT / 2),
    ] {
        assert!(agent.tracker.begin_read(key));
        agent.wait(takes);
        agent.tracker.end_read(key, ReadOutcome::Otherwise, agent.now);
        agent.wait(then);
        assert!(!agent.may_write("gained"));
    }
    agent.wait(INFORMER_TIMEOUT);
    assert!(agent.may_write("gained"));
}

#[test]
fn a_caller_that_only_polls_does_not_hold_writes_back_for_ever() {
    let mut agent = TrackerFixture::new();
    agent.watch(PODS, 5);
    agent.hand_over();
    for _ in 0..20 {
        agent.list(PODS, 9);
        agent.wait(Duration::from_secs(10));
    }
    assert!(agent.may_write("gained"));
}

#[test]
fn a_streaming_list_has_relisted_at_its_bookmark() {
    let mut agent = TrackerFixture::new();
    agent.watch(PODS, 5);
    agent.hand_over();
    let (decision, id) = agent.open(&format!("{PODS}{STREAM}&resourceVersion=5"));
    assert_eq!(decision, RelistDecision::Relist { is_streaming: true });
    agent.wait(INFORMER_TIMEOUT * 2);
    assert!(!agent.may_write("gained"));
    agent.tracker.relisted(id, agent.now);
    agent.wait(MAX_CACHE_SYNC_DELAY);
    assert!(agent.may_write("gained"));
}

#[test]
fn writes_wait_as_long_again_as_a_streaming_list_took_also_if_another_list_ends_later() {
    let mut agent = TrackerFixture::new();
    agent.watch(PODS, 5);
    agent.watch(SECRETS, 5);
    agent.hand_over();
    let (_, id) = agent.open(&format!("{PODS}{STREAM}"));
    agent.wait(Duration::from_secs(3));
    agent.tracker.relisted(id, agent.now);
    agent.list(SECRETS, 9);
    agent.watch(SECRETS, 9);
    agent.wait(Duration::from_secs(2));
    assert!(!agent.may_write("gained"));
    agent.wait(Duration::from_secs(1));
    assert!(agent.may_write("gained"));
}

#[test]
fn only_the_bookmark_itself_ends_the_initial_events() {
    let event = |kind: &str| {
        let metadata = json!({"name": "a", "annotations": {"k8s.io/initial-events-end": "true"}});
        format!("{}\n", json!({"type": kind, "object": {"metadata": metadata}}))
    };
    let mut events = InitialEventsScanner::new(ReplyKind::Watch, Some("application/json"));
    assert!(!events.end_with(event("ADDED").as_bytes()));
    assert_eq!(event("BOOKMARK").as_bytes().chunks(7).filter(|chunk| events.end_with(chunk)).count(), 1);
}

#[test]
fn relists_are_made_consistent() {
    for (asked, sent) in [
        ("resourceVersion=0&limit=500", "limit=500"),
        ("resourceVersion=5&resourceVersionMatch=NotOlderThan", ""),
        ("watch=1&resourceVersion=0", "watch=1"),
        (&format!("{STREAM}&resourceVersion=5"), STREAM),
    ] {
        let mut query = QueryString::new(asked);
        make_consistent(&request(&format!("GET {PODS}{asked}")), &mut query);
        assert_eq!(query.as_str(), sent);
    }
}

#[test]
fn a_restart_during_a_handover_forgets_neither_pending_relists_nor_versions() {
    let mut agent = TrackerFixture::new();
    agent.watch(PODS, 5);
    agent.watch(SECRETS, 5);
    agent.hand_over();
    agent.relist(PODS, 9);
    agent.restart();
    assert_eq!(
        (agent.watch(PODS, 9), agent.watch(SECRETS, 5)),
        (RelistDecision::Pass, RelistDecision::Expire)
    );
    assert!(!agent.may_write("gained"));
    agent.relist(SECRETS, 11);
    assert!(agent.may_write("gained"));

    agent.restart();
    assert!(agent.may_write("gained"));
    assert_eq!(
        (agent.watch(PODS, 8), agent.watch(SECRETS, 11)),
        (RelistDecision::Expire, RelistDecision::Pass)
    );
}

#[test]
fn an_agent_that_has_just_restarted_waits_for_informers_that_it_has_not_seen() {
    let mut agent = TrackerFixture::new();
    agent.restart();
    agent.hand_over();
    agent.restart();
    agent.wait(INFORMER_TIMEOUT - Duration::from_secs(2));
    assert_eq!(agent.tracker.awaited(agent.now), [UNKNOWN]);
    assert_eq!(agent.watch(PODS, 5), RelistDecision::Expire);
    agent.wait(Duration::from_secs(5));
    assert!(!agent.may_write("gained"));
    agent.relist(PODS, 9);
    assert!(agent.may_write("gained"));
}

#[test]
fn a_second_change_in_mid_move_holds_back_the_gains_of_both() {
    let mut agent = TrackerFixture::new();
    agent.watch(PODS, 5);
    agent.watch(SECRETS, 5);
    agent.hand_over();
    agent.relist(PODS, 9);
    let ended =
        agent.tracker.switch(&shard(&["kept", "gained"]), &shard(&["kept", "gained", "more"]), agent.now);
    assert_eq!((ended.len(), agent.watch(PODS, 9)), (1, RelistDecision::Expire));
    agent.relist(SECRETS, 12);
    assert!(!agent.may_write("gained") && !agent.may_write("more") && agent.may_write("kept"));
    agent.relist(PODS, 12);
    assert!(agent.may_write("gained") && agent.may_write("more"));
}

use serde_json::{Value, json};

use super::*;
use crate::testing::request;

const DELETE: &str = "DELETE /api/v1/namespaces/a/pods/db-0";
/// A Friday.
const NOON: &str = "2027-01-01T12:00:00Z";

fn resource(faults: Value) -> FaultInjection {
    FaultInjection::new("f", serde_json::from_value(json!({"httpFault": faults})).unwrap())
}

fn effects(faults: Value, line: &str, now: &str, roll: f64) -> FaultEffects {
    FaultRules::compile([&resource(faults)].into_iter())
        .effects(&request(line), now.parse().unwrap(), || roll)
}

fn code(effects: &FaultEffects) -> Option<u16> {
    effects.abort.as_ref().map(|abort| abort.refusal.response(None).code)
}

#[test]
fn delays_add_up_and_the_first_abort_wins() {
    let fault = |delay: &str, code: u16| json!({"delay": {"fixedDelay": delay}, "abort": {"httpStatus": code}, "resourceRules": [{}]});
    let effects = effects(json!([fault("1s", 500), fault("500ms", 503)]), DELETE, NOON, 0.5);
    assert_eq!((effects.delay, code(&effects)), (Duration::from_millis(1500), Some(500)));
}

#[test]
fn zero_percent_never_fires_and_a_hundred_always_does() {
    for (percent, roll, fires) in [
        (json!("0"), 0.0, false),
        (json!(100), 0.999_999, true),
        (json!("25"), 0.249, true),
        (json!(25), 0.25, false),
    ] {
        let faults =
            json!([{"abort": {"httpStatus": 500, "percent": percent}, "match": {"resources": [{}]}}]);
        assert_eq!(effects(faults, DELETE, NOON, roll).abort.is_some(), fires, "{percent} {roll}");
    }
}

#[test]
fn only_matching_requests_are_affected() {
    let by_name =
        json!([{"abort": {"httpStatus": 500}, "match": {"relatedResources": [{"names": ["db-0"]}]}}]);
    let lease = "PUT /apis/coordination.k8s.io/v1/namespaces/a/leases/db-0";
    for (line, matches) in [(DELETE, true), ("DELETE /api/v1/namespaces/a/pods/db-1", false), (lease, false)]
    {
        assert_eq!(effects(by_name.clone(), line, NOON, 0.0).abort.is_some(), matches, "{line}");
    }
    let by_url = json!([{"abort": {"httpStatus": 500}, "match": [{"url": "*"}]}]);
    assert_eq!(effects(by_url, DELETE, NOON, 0.0), FaultEffects::default());
}

#[test]
fn a_window_is_in_utc_and_may_span_midnight() {
    let office = json!({"startTime": "09:00:00", "endTime": "17:00:00", "daysOfWeek": [1, 2, 3, 4, 5]});
    let friday_night = json!({"startTime": "22:00:00", "endTime": "02:00:00", "daysOfWeek": [5]});
    let new_year = json!({"daysOfMonth": [1], "months": [1]});
    for (window, now, active) in [
        (&office, "2027-01-01T09:00:00Z", true),
        (&office, "2027-01-01T17:00:00.9Z", true),
        (&office, "2027-01-01T17:00:01Z", false),
        (&office, "2027-01-01T10:00:00+02:00", false),
        (&office, "2027-01-03T12:00:00Z", false),
        (&friday_night, "2027-01-01T23:00:00Z", true),
        (&friday_night, "2027-01-02T01:00:00Z", true),
        (&friday_night, "2027-01-01T01:00:00Z", false),
        (&friday_night, NOON, false),
        (&new_year, NOON, true),
        (&new_year, "2027-02-01T12:00:00Z", false),
    ] {
        let faults = json!([{"abort": {"httpStatus": 500}, "resourceRules": [{}], "effectiveTime": window}]);
        assert_eq!(effects(faults, DELETE, now, 0.0).abort.is_some(), active, "{window} at {now}");
    }
}

#[test]
fn the_earliest_end_of_a_watch_counts() {
    let faults = json!([
        {"watch": {"dropAfter": "3s", "expireAfter": "2s"}, "resourceRules": [{}]},
        {"watch": {"dropAfter": "4s"}, "resourceRules": [{}]},
    ]);
    let expected = InjectedWatchEnd { after: Duration::from_secs(2), expires: true };
    assert_eq!(effects(faults.clone(), "GET /api/v1/pods?watch=1", NOON, 0.0).watch_end, Some(expected));
    assert_eq!(effects(faults, "GET /api/v1/pods", NOON, 0.0).watch_end, None);
}

#[test]
fn an_abort_has_the_reason_that_the_apiserver_would_give() {
    let create = request("POST /api/v1/namespaces/a/pods");
    for (code, request, reason) in [
        (409, &create, "AlreadyExists"),
        (409, &request(DELETE), "Conflict"),
        (410, &create, "Expired"),
        (504, &create, "Timeout"),
    ] {
        assert_eq!(
            Refusal::Fault { fault: "f".into(), code }.response(Some(request)).status["reason"],
            reason
        );
    }
}

#[test]
fn mistakes_are_reported_at_their_field() {
    let mut problems = ValidationProblems::default();
    let faults = json!([
        {"abort": {"httpStatus": 99}, "resourceRules": [{}], "effectiveTime": {"endTime": "5pm", "daysOfWeek": [7]}},
        {"delay": {"fixedDelay": "1s"}},
        {"watch": {"dropAfter": "1s"}, "resourceRules": [{"verbs": ["get"]}]},
        {"delay": {"fixedDelay": "1s"}, "match": {"httpMatch": [{"path": {"regex": "("}}]}},
    ]);
    validate(&resource(faults), &mut problems.on("FaultInjection/f"));
    let fields = |of: Vec<&ctrlmesh_wire::problem::ValidationProblem>| {
        of.iter().map(|it| it.field.replace("spec.httpFault", "")).collect::<Vec<_>>()
    };
    assert_eq!(
        fields(problems.errors().collect()),
        [
            "[0].effectiveTime.daysOfWeek[0]",
            "[0].effectiveTime.endTime",
            "[0].abort.httpStatus",
            "[3].match.httpMatch[0].path.regex"
        ]
    );
    assert_eq!(
        fields(problems.warnings().collect()),
        ["[1]", "[2].watch", "[3].match.httpMatch[0].path.exact"]
    );
}

#[test]
fn the_expiry_event_is_a_whole_error_event_in_every_framing() {
    use ctrlmesh_wire::encoding::Encoding;
    use ctrlmesh_wire::filter::{FilterAction, ReplyFilter, ReplyKind, negotiate};

    for media_type in ["application/json", "application/vnd.kubernetes.protobuf", "application/cbor"] {
        for shape in [ReplyKind::Watch, ReplyKind::WebSocket] {
            let event = expired_event(Encoding::of_content_type(media_type).unwrap(), shape);
            let negotiated = negotiate(Some(media_type), &mut Default::default());
            let content_type = (shape == ReplyKind::Watch).then_some(media_type);
            // A filter that drops every object passes only what it can read as a bookmark or an error.
            let mut filter =
                ReplyFilter::new(shape, content_type, &negotiated, Box::new(|_| FilterAction::Drop)).unwrap();
            let mut passed = Vec::new();
            filter.push(&event, &mut passed).unwrap();
            filter.finish(&mut passed).unwrap();
            assert_eq!(passed, event, "{media_type} {shape:?}");
        }
    }
}

#[test]
fn only_what_commits_is_aborted_after_it() {
    let faults = json!([{"abort": {"httpStatus": 500, "afterCommit": true}, "resourceRules": [{}]}]);
    for (line, waits) in
        [(DELETE, true), ("GET /api/v1/pods", false), ("POST /api/v1/namespaces/a/pods/b/exec", false)]
    {
        assert_eq!(effects(faults.clone(), line, NOON, 0.0).abort.unwrap().after_commit, waits, "{line}");
    }
}

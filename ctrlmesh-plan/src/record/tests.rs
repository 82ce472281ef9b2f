use std::time::{Duration, Instant};

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{QueryString, RequestInfo};
use serde_json::{Value, json};

use super::*;

const WEB: &str = "PUT /apis/apps/v1/namespaces/shop/statefulsets/web";

fn request(line: &str) -> RequestInfo {
    RequestInfo::of_line(line).unwrap()
}

fn effects(line: &str, stored: Value, code: u16, reply: Value) -> WriteEffects {
    DryRunResult { request: &request(line), stored: Some(stored), code, reply, refusal: None }
        .effects("shadow-0")
}

fn writes(line: &str, stored: Value, code: u16, reply: Value) -> Vec<RecordedWrite> {
    match effects(line, stored, code, reply) {
        WriteEffects::Known(writes) => writes,
        unknown => panic!("{unknown:?}"),
    }
}

/// Each changed field, as `path: before → after`.
fn fields(line: &str, stored: Value, reply: Value) -> Vec<String> {
    let show = |it: &FieldChange| {
        let after = it.after.as_ref().map_or("-", |it| &it.shown);
        format!("{}: {} → {after}", it.path, it.before.as_deref().unwrap_or("-"))
    };
    writes(line, stored, 200, reply).iter().flat_map(|it| &it.fields).map(show).collect()
}

#[test]
fn a_write_that_changes_only_bookkeeping_is_none() {
    let stored = json!({"metadata": {"resourceVersion": "7", "generation": 1}, "spec": {"list": []}});
    let reply = json!({"kind": "X", "metadata": {"resourceVersion": "7", "generation": 2, "managedFields": [{}]}, "spec": {}});
    assert_eq!(writes(WEB, stored, 200, reply), []);
}

#[test]
fn fields_are_named_as_a_person_would_find_them() {
    let pod = |containers: Value, labels: Value| json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let (db, log) = (json!({"name": "db", "image": "db:8.0", "args": ["a"]}), json!({"name": "log"}));
    let after = pod(
        json!([log, {"name": "db", "image": "db:8.4", "args": ["a", "b"], "tty": true}]),
        json!({"by": "shadow-0", "n": "1"}),
    );
    let expected = [
        r#"metadata.labels.by: - → <pod>"#,
        r#"metadata.labels.n: 1 → "1""#,
        r#"metadata.labels["a.io/b"]: c → -"#,
        r#"spec.containers (order): ["db","log"] → ["log","db"]"#,
        r#"spec.containers[db].args: ["a"] → ["a","b"]"#,
        r#"spec.containers[db].image: db:8.0 → db:8.4"#,
        r#"spec.containers[db].tty: - → true"#,
    ];
    assert_eq!(fields(WEB, pod(json!([db, log]), json!({"a.io/b": "c", "n": 1})), after), expected);
}

#[test]
fn a_long_text_is_shown_by_its_size_and_its_first_difference() {
    let field =
        writes(WEB, json!({"data": "a\nxé\nc"}), 200, json!({"data": "a\nxè"})).remove(0).fields.remove(0);
    assert_eq!(
        (field.before.unwrap(), field.after.unwrap().shown),
        ("3 lines".to_owned(), "2 lines".to_owned())
    );
    assert_eq!(field.excerpt.unwrap(), r#"line 2: "xé" → "xè""#);
}

#[test]
fn nothing_of_a_secrets_values_is_recorded() {
    let secret = |value: &str| json!({"metadata": {"annotations": {"last-applied": value}}, "data": {"key": value}, "typed": value});
    let (put, post) = ("PUT /api/v1/namespaces/a/secrets/b", "POST /api/v1/namespaces/a/secrets");
    let all = [
        writes(put, secret("old\nhunter2"), 200, secret("new\nhunter2")),
        writes(post, Value::Null, 201, secret("hunter2")),
        writes(put, secret("x"), 422, json!({"reason": "Invalid", "message": "hunter2 is too short"})),
    ];
    let recorded = json!(all).to_string();
    assert!(!recorded.contains("hunter2") && !recorded.contains("lines"), "{recorded}");
    assert!(recorded.contains("data.key") && recorded.contains("422 Invalid"), "{recorded}");
}

#[test]
fn two_new_pods_from_one_template_are_the_same_write() {
    let create = |random: &str| {
        let metadata = json!({"generateName": "web-", "name": format!("web-{random}"), "uid": format!("uid-{random}"), "labels": {"id": format!("uid-{random}")}});
        let volumes =
            json!([{"name": format!("kube-api-access-{random}"), "projected": {"defaultMode": 420}}]);
        writes(
            "POST /api/v1/namespaces/a/pods",
            Value::Null,
            201,
            json!({"metadata": metadata, "spec": {"volumes": volumes}}),
        )
    };
    assert_eq!(create("aaaaa"), create("bbbbb"));
    assert_eq!(create("aaaaa")[0].object.to_string(), "pods a/web-*");
}

#[test]
fn each_answer_of_the_apiserver_has_its_meaning() {
    let delete = "DELETE /api/v1/namespaces/a/pods/b";
    let going = json!({"metadata": {"name": "going", "deletionTimestamp": "2026-01-01T00:00:00Z"}});
    let kinds = |line, stored, code, reply| {
        writes(line, stored, code, reply).iter().map(|it| it.kind).collect::<Vec<_>>()
    };
    assert_eq!(kinds(delete, json!({}), 200, json!({})), [WriteKind::Delete]);
    assert_eq!(kinds(delete, going.clone(), 200, json!({})), []);
    assert_eq!(kinds(delete, Value::Null, 404, json!({})), []);
    assert_eq!(
        kinds("POST /api/v1/namespaces/a/pods/b/eviction", json!({}), 201, json!({})),
        [WriteKind::Delete]
    );
    assert_eq!(kinds("POST /api/v1/namespaces/a/pods", Value::Null, 409, json!({})), []);
    assert_eq!(
        kinds("PATCH /api/v1/namespaces/a/pods/b", Value::Null, 201, json!({"spec": {"a": 1}})),
        [WriteKind::Create]
    );
    let items = json!({"items": [{"metadata": {"name": "one"}}, going]});
    assert_eq!(kinds("DELETE /api/v1/namespaces/a/pods", Value::Null, 200, items), [WriteKind::Delete]);

    let refused = writes(WEB, json!({}), 422, json!({"message": "immutable"})).remove(0).refusal.unwrap();
    assert_eq!((refused.by, refused.message.as_str()), (RefusedBy::Apiserver, "422 immutable"));
    let moved = |version| json!({"metadata": {"resourceVersion": version}});
    for (code, reply) in [
        (500, json!({})),
        (429, json!({})),
        (400, json!({"message": "does not support dry run"})),
        (200, moved("2")),
    ] {
        assert!(matches!(effects(WEB, moved("1"), code, reply), WriteEffects::Unknown(_)), "{code}");
    }
}

#[test]
fn only_a_workload_that_rolls_restarts_pods() {
    let pods = |strategy: Value| {
        writes(WEB, json!({}), 200, json!({"spec": {"replicas": 3, "updateStrategy": strategy}}))[0].pods
    };
    assert_eq!(
        [json!({}), json!({"rollingUpdate": {"partition": 2}}), json!({"type": "OnDelete"})].map(pods),
        [3, 1, 0]
    );
}

#[test]
fn repeats_are_one_write_and_leave_the_shadow_quiet() {
    let (start, seconds) = (Instant::now(), Duration::from_secs);
    let mut recorder = ShadowRecorder::new(start);
    for second in 0..10 {
        let write = effects(WEB, json!({}), 200, json!({"status": {"time": second}}));
        recorder.write(&request(WEB), None, write, true, start + seconds(second));
    }
    assert_eq!(
        (recorder.progress(start + seconds(10)).quiet_seconds, recorder.recording(start).writes.len()),
        (10.0, 1)
    );

    recorder.write(
        &request(WEB),
        None,
        effects(WEB, json!({}), 200, json!({"spec": 1})),
        true,
        start + seconds(9),
    );
    assert_eq!(recorder.progress(start + seconds(10)).quiet_seconds, 1.0);
    assert_eq!(recorder.recording(start).writes[0].fields.len(), 2);
}

#[test]
fn a_refusal_stands_until_the_same_write_passes() {
    let (now, status) = (Instant::now(), format!("{WEB}/status"));
    let mut recorder = ShadowRecorder::new(now);
    let mut refusal_after = |line: &str, refusal| {
        let write = request(line);
        let result = DryRunResult {
            request: &write,
            stored: Some(json!({})),
            code: 200,
            reply: json!({"a": 1}),
            refusal,
        };
        recorder.write(&write, None, result.effects("pod"), refusal.is_none(), now);
        recorder.recording(now).writes[0].refusal.as_ref().map(|it| it.by)
    };
    let paused = Refusal::Paused("careful".into());
    assert_eq!(refusal_after(WEB, Some(&paused)), Some(RefusedBy::Breaker));
    assert_eq!(refusal_after(&status, None), Some(RefusedBy::Breaker));
    assert_eq!(refusal_after(WEB, None), None);
}

#[test]
fn a_first_list_keeps_the_shadow_busy_and_a_poll_does_not() {
    let (now, later) = (Instant::now(), Instant::now() + Duration::from_secs(30));
    let (mut recorder, list) = (ShadowRecorder::new(now), request("GET /api/v1/pods"));
    let (first, next) = (QueryString::new("limit=5"), QueryString::new("limit=5&continue=x"));
    assert!(recorder.begin(&list, &first));
    assert_eq!(recorder.progress(later).quiet_seconds, 0.0);
    recorder.read(&list, &first, 503, now);
    assert_eq!(recorder.progress(later).failed_lists, ["pods (503)"]);
    recorder.read(&list, &first, 200, now);
    assert!(recorder.begin(&list, &next));
    (0..2).for_each(|_| recorder.end());

    assert!(!recorder.begin(&list, &first) && !recorder.begin(&list, &next));
    let progress = recorder.progress(later);
    assert!(progress.has_listed && progress.failed_lists.is_empty() && progress.quiet_seconds >= 30.0);
}

#[test]
fn past_its_memory_a_recording_counts_what_it_cuts() {
    let now = Instant::now();
    let mut recorder = ShadowRecorder::new(now);
    let field = |index| FieldChange {
        path: format!("{index:0>999}"),
        before: None,
        after: None,
        excerpt: None,
        status_writer: None,
    };
    let fields: Vec<_> = (0..100).map(field).collect();
    for name in (0..300).chain(0..300) {
        let write = request(&format!("{WEB}{name}"));
        let recorded = RecordedWrite {
            object: WrittenObjectKey::of(&write, &write.name),
            fields: fields.clone(),
            ..Default::default()
        };
        recorder.write(&write, None, WriteEffects::Known(vec![recorded]), true, now);
    }
    let recording = recorder.recording(now);
    assert!(recording.cut > 50 && recording.cut + recording.writes.len() == 300, "{}", recording.cut);
}

#[test]
fn a_lock_in_memory_behaves_as_a_stored_one() {
    let mut locks = MemoryLocks::default();
    let mut ask = |method: &str, content_type: &str, body: &str| {
        let collection = format!("{method} /apis/coordination.k8s.io/v1/namespaces/a/leases");
        let line = if method == "POST" { collection } else { format!("{collection}/lock") };
        let request = RequestInfo { name: "lock".into(), ..request(&line) };
        match locks.answer(&request, content_type, body.as_bytes()) {
            Ok(reply) => (
                reply.code,
                serde_json::from_slice::<Value>(&reply.body)
                    .map_or(json!(reply.body), |it| it["spec"].clone()),
            ),
            Err(refusal) => (refusal.response(None).code, Value::Null),
        }
    };
    let json = "application/json";
    assert_eq!(ask("GET", "", "").0, 404);
    assert_eq!(ask("POST", json, r#"{"spec": {"a": 1}}"#), (201, json!({"a": 1})));
    assert_eq!(ask("POST", json, "{}").0, 409);
    assert_eq!(
        ask("PATCH", "application/merge-patch+json", r#"{"spec": {"b": 2}}"#),
        (200, json!({"a": 1, "b": 2}))
    );
    assert_eq!(
        ask("PATCH", "application/json-patch+json", r#"[{"op": "remove", "path": "/spec/a"}]"#),
        (200, json!({"b": 2}))
    );
    assert_eq!(ask("PATCH", "application/apply-patch+yaml", "spec: {c: 3}"), (200, json!({"b": 2, "c": 3})));
    assert_eq!(ask("PUT", "application/vnd.kubernetes.protobuf", "k8s\0").0, 200);
    assert_eq!(ask("GET", "", ""), (200, json!(b"k8s\0")));
    assert_eq!((ask("DELETE", "", "").0, ask("GET", "", "").0), (200, 404));
    assert_eq!(ask("PUT", json, "7").0, 201);
}

#[test]
fn what_an_operator_goes_without_is_noted() {
    let (now, query) = (Instant::now(), QueryString::default());
    let mut recorder = ShadowRecorder::new(now);
    for (path, code) in [("pods", 200), ("nodes", 403), ("widgets", 404), ("nodes/a", 403), ("pods/a", 404)] {
        recorder.read(&request(&format!("GET /api/v1/{path}")), &query, code, now);
    }
    recorder.discover(now + Duration::from_secs(1));
    let denied = |recorder: &ShadowRecorder| Vec::from_iter(recorder.progress(now).denied_reads);
    assert_eq!(denied(&recorder), ["finds no resource widgets", "may not get nodes", "may not list nodes"]);
    recorder.discover(now + Duration::from_secs(10));
    assert!(denied(&recorder).contains(&"keeps looking for an API".to_owned()));
}

#[test]
fn a_conflict_of_field_managers_does_not_pass_and_the_plans_own_objects_do_not_count() {
    let conflict = json!({"message": "Apply failed with 1 conflict: conflict with \"helm\": .spec.replicas"});
    assert_eq!(writes(WEB, json!({}), 409, conflict)[0].refusal.as_ref().unwrap().by, RefusedBy::Apiserver);
    let own = json!({"metadata": {"labels": {"ctrlmesh.kusionstack.io/plan": "a"}}});
    assert_eq!(writes(WEB, own, 200, json!({"status": {"active": 1}})), []);
}

#[test]
fn the_generated_children_of_two_owners_are_told_apart() {
    let name = |owner: &str| {
        let metadata = json!({"generateName": "backup-", "ownerReferences": [{"name": owner}]});
        writes("POST /api/v1/namespaces/a/pods", Value::Null, 201, json!({"metadata": metadata}))
            .remove(0)
            .object
            .name
    };
    assert_eq!(["backup", "db"].map(name), ["backup-*", "backup-* (of db)"]);
}

#[test]
fn a_status_is_replaced_by_the_same_writers_next_and_other_changes_stay() {
    let now = Instant::now();
    let mut recorder = ShadowRecorder::new(now);
    let mut paths_after = |subresource: &str, writer: &str, reply: Value| {
        let line = format!("{WEB}{subresource}");
        recorder.write(&request(&line), Some(writer), effects(&line, json!({}), 200, reply), true, now);
        recorder
            .recording(now)
            .writes
            .iter()
            .flat_map(|it| &it.fields)
            .map(|it| it.path.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(paths_after("/status", "one", json!({"status": {"a": 1}})), ["status.a"]);
    assert_eq!(paths_after("/status", "one", json!({})), [""; 0]);
    assert_eq!(paths_after("/status", "one", json!({"status": {"a": 1}})), ["status.a"]);
    assert_eq!(paths_after("/status", "two", json!({"status": {"b": 1}})), ["status.a", "status.b"]);
    assert_eq!(paths_after("", "one", json!({"spec": 1})), ["spec", "status.a", "status.b"]);
    assert_eq!(paths_after("", "one", json!({})), ["spec", "status.a", "status.b"]);
    assert_eq!(paths_after("/status", "one", json!({})), ["spec", "status.b"]);
}

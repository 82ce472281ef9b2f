use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::problem::ValidationProblems;
use ctrlmesh_wire::protobuf::{MAGIC, write_field};
use serde_json::{Value, json};

use super::content::{LockContent, is_unmarked_lock};
use super::*;
use crate::testing::request;

fn locks(specs: Value) -> LeaderLocks {
    LeaderLocks::of_shard("east", serde_json::from_value(specs).unwrap(), "home")
}

#[test]
fn a_request_is_matched_by_name_namespace_and_resource() {
    use LockCertainty::*;
    let locks = locks(json!([
        {"name": "op"},
        {"name": "op.*"},
        {"name": "only", "namespace": "kube-system", "resource": "configmaps"},
        {"name": "own", "resource": "locks.example.com"},
        {"name": "default", "resource": "clusterkopfpeerings"},
    ]));
    let leases = "/apis/coordination.k8s.io/v1/namespaces";
    for (path, expected) in [
        (format!("{leases}/kube-system/leases/op"), Some(("op---east", Certain))),
        (format!("{leases}/a/leases/op---east"), Some(("op---east", Certain))),
        (format!("{leases}/a/leases/op.a.00-of-01"), Some(("op.a.00-of-01---east", Certain))),
        (format!("{leases}/a/leases/operator"), None),
        (format!("{leases}/a/leases"), None),
        (format!("{leases}/kube-system/leases/only"), None),
        ("/api/v1/namespaces/home/configmaps/op".into(), Some(("op---east", Likely))),
        ("/api/v1/namespaces/home/configmaps/op.a".into(), Some(("op.a---east", Unlikely))),
        ("/api/v1/namespaces/mine/endpoints/op".into(), Some(("op---east", Unlikely))),
        ("/api/v1/namespaces/home/secrets/op".into(), None),
        ("/api/v1/namespaces/kube-system/configmaps/only".into(), Some(("only---east", Certain))),
        ("/api/v1/namespaces/home/configmaps/only".into(), None),
        ("/apis/example.com/v1/locks/own/status".into(), Some(("own---east", Certain))),
        ("/apis/example.org/v1/locks/own".into(), None),
        ("/apis/kopf.dev/v1/clusterkopfpeerings/default".into(), Some(("default", Certain))),
        ("/apis/zalando.org/v1/clusterkopfpeerings".into(), Some(("", Certain))),
        ("/apis/kopf.dev/v1/clusterkopfpeerings/other".into(), None),
    ] {
        let request = request(&format!("GET {path}"));
        let found = locks.find(&request, &request.name);
        assert_eq!(found.as_ref().map(|it| (it.lock.renamed.as_str(), it.certainty)), expected, "{path}");
    }
    assert_eq!(locks.find(&request("DELETE /apis/kopf.dev/v1/clusterkopfpeerings"), ""), None);
}

#[test]
fn content_marks_a_lock_in_any_encoding() {
    let leader = json!({"metadata": {"annotations": {"control-plane.alpha.kubernetes.io/leader": "{}"}}});
    let owned = json!({"metadata": {"ownerReferences": [{"kind": "Pod", "name": "a"}]}, "data": null});
    let mentions = json!({"data": {"note": "control-plane.alpha.kubernetes.io/leader"}});
    for (object, is_beside_pod, expected) in [
        (&leader, false, LockContent::RenewedLock),
        (&json!({"data": {"leader.id.main": "a"}}), false, LockContent::RenewedLock),
        (&owned, true, LockContent::LockForLife),
        (&owned, false, LockContent::Ordinary),
        (&mentions, true, LockContent::Ordinary),
    ] {
        let mut cbor = Vec::new();
        ciborium::into_writer(object, &mut cbor).unwrap();
        for (encoding, body) in [(Encoding::Json, object.to_string().into_bytes()), (Encoding::Cbor, cbor)] {
            assert_eq!(LockContent::of(encoding, &body, is_beside_pod), expected, "{object} as {encoding:?}");
            assert!(content::may_be_marked(&body) || !expected.is_lock(), "{object} as {encoding:?}");
        }
    }
    let nested = |path: &[u64], text: &str| {
        let message = path.iter().rev().fold(text.as_bytes().to_vec(), |payload, &number| {
            let mut field = Vec::new();
            write_field(number, &payload, &mut field);
            field
        });
        LockContent::of(Encoding::Protobuf, &[MAGIC, &message].concat(), true)
    };
    assert_eq!(nested(&[2, 1, 12, 1], "control-plane.alpha.kubernetes.io/leader"), LockContent::RenewedLock);
    assert_eq!(nested(&[2, 1, 13, 1], "Pod"), LockContent::LockForLife);
    assert_eq!(nested(&[2, 1, 13, 1], "Widget"), LockContent::Ordinary);
    assert!(!content::may_be_marked(br#"{"data": {"level": "debug"}}"#));
}

#[test]
fn an_unmarked_object_is_a_lock_only_where_nothing_speaks_against_it() {
    assert!(is_unmarked_lock(LockCertainty::Likely, false, false, false));
    assert!(is_unmarked_lock(LockCertainty::Likely, false, true, true));
    assert!(!is_unmarked_lock(LockCertainty::Likely, false, false, true));
    assert!(!is_unmarked_lock(LockCertainty::Likely, true, true, false));
    assert!(!is_unmarked_lock(LockCertainty::Unlikely, false, true, false));
}

#[test]
fn a_shard_sees_its_own_peers_and_those_outside_the_shards() {
    let record = |id: &str, shard| {
        let patch = json!({"status": {id: {"priority": 0}}}).to_string();
        serde_json::from_slice::<Value>(&peering::mark_records(patch.as_bytes(), shard).unwrap()).unwrap()["status"][id].take()
    };
    let status = json!({"a": record("a", "east"), "b": record("b", "west"), "laptop": {"priority": 666}});
    let event = json!({"type": "ADDED", "object": {"metadata": {"name": "default"}, "status": status}});
    let seen = |election, is_lock: bool| {
        let shown = peering::hide_peers(event.to_string().as_bytes(), &election, |_| is_lock).unwrap();
        let shown: Value = serde_json::from_slice(&shown).unwrap();
        shown["object"]["status"].as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    assert_eq!(seen(ElectionScope::Shard("east".into()), true), ["a", "laptop"]);
    assert_eq!(seen(ElectionScope::Shard("east".into()), false), ["a", "b", "laptop"]);
    assert_eq!(seen(ElectionScope::Shadow(SHADOW.to_owned()), true), [""; 0]);
    assert_eq!(peering::mark_records(br#"{"status": {"a": null}}"#, "east"), None);
}

#[test]
fn a_mistaken_entry_is_named_with_its_fix() {
    let errors = |lock: &Value| {
        let mut problems = ValidationProblems::default();
        validate(&serde_json::from_value(json!({"locks": [lock]})).unwrap(), "east", &mut problems.on("x"));
        problems.errors().map(ToString::to_string).collect::<String>()
    };
    for (lock, expected) in [
        (json!({"name": "*"}), "give a prefix or a namespace"),
        (json!({"name": "a*b"}), "only to end a pattern"),
        (json!({"name": "a".repeat(250)}), "over 253"),
        (json!({"name": "a", "namespace": "A"}), "locks[0].namespace"),
        (json!({"name": "a", "resource": "Lease"}), r#"use "leases""#),
        (json!({"name": "a", "resource": "kopfpeering"}), r#"use "kopfpeerings""#),
        (json!({"name": "a", "resource": "secrets"}), "cannot be kept in"),
        (json!({"name": "a", "namespace": "a", "resource": "clusterkopfpeerings"}), "in no namespace"),
    ] {
        assert!(errors(&lock).contains(expected), "{lock}: {}", errors(&lock));
    }
    for resource in
        ["leases", "leases.coordination.k8s.io", "kopfpeerings", "kopfpeerings.kopf.dev", "a.example.com"]
    {
        assert_eq!(errors(&json!({"name": "op.*", "resource": resource})), "");
    }
}

#[test]
fn resources_keep_their_stored_spelling() {
    for (group, plural, stored) in
        [("", "configmaps", "configmaps"), ("kopf.dev", "kopfpeerings", "kopfpeerings.kopf.dev")]
    {
        let resource = LockResource::new(group, plural);
        assert_eq!((json!(resource), resource.group(), resource.plural()), (json!(stored), group, plural));
        assert_eq!(serde_json::from_value::<LockResource>(json!(stored)).unwrap(), resource);
    }
}

use ctrlmesh_api::resource::keys;
use serde_json::{Value, json};

use super::*;
use crate::assignment::ShardAssignment;
use crate::testing::request;

fn limit(resources: &[&str], key: &str, operator: &str, values: &[&str]) -> Value {
    json!({
        "relateResources": [{"apiGroups": ["*"], "resources": resources}],
        "selector": {"matchExpressions": [{"key": key, "operator": operator, "values": values}]},
    })
}

fn only(resources: &[&str], namespace: &str) -> Value {
    limit(resources, keys::NAMESPACE, "In", &[namespace])
}

fn view(spec: &Value, line: &str) -> ShardView {
    Shard::new("s", &serde_json::from_value(spec.clone()).unwrap(), "own").view(&request(line))
}

/// Which of a fixed set of namespaces the request sees an object in.
fn seen(spec: &Value, line: &str) -> Vec<&'static str> {
    let view = view(spec, line);
    ["east", "west", "own"].into_iter().filter(|namespace| view.sees(namespace, "x")).collect()
}

#[test]
fn limits_that_match_a_resource_are_anded() {
    let spec = json!({"limits": [limit(&["*"], keys::NAMESPACE, "NotIn", &["own"]), only(&["Pod"], "east")]});
    assert_eq!(seen(&spec, "GET /api/v1/pods"), ["east"]);
    assert_eq!(seen(&spec, "GET /api/v1/services"), ["east", "west"]);
}

#[test]
fn a_resource_that_no_limit_matches_is_not_sharded() {
    let spec = json!({"limits": [only(&["pods"], "east")]});
    assert!(!view(&spec, "GET /api/v1/services").has_foreign_objects());
}

#[test]
fn hash_and_control_are_computed() {
    let spec =
        json!({"limits": [{"selector": {"matchLabels": {keys::SHARD_HASH: "21", keys::CONTROL: "true"}}}]});
    let pods = view(&spec, "GET /api/v1/pods");
    assert!(pods.sees("team-a", "x") && !pods.sees("default", "x"));
    assert_eq!(pods.label_selector(), None);

    let nothing = json!({"limits": [limit(&["*"], keys::CONTROL, "DoesNotExist", &[])]});
    assert_eq!(seen(&nothing, "GET /api/v1/pods"), [""; 0]);
}

#[test]
fn a_wildcard_spares_what_every_operator_needs() {
    let spec = json!({"limits": [only(&["*"], "east")]});
    assert_eq!(seen(&spec, "GET /api/v1/secrets"), ["east", "own"]);
    assert_eq!(seen(&spec, "GET /api/v1/pods"), ["east"]);
    assert!(!view(&spec, "GET /api/v1/pods?watch=1&fieldSelector=metadata.name=x").has_foreign_objects());
    assert!(view(&spec, "GET /api/v1/nodes").sees("", "n1"));
    assert!(!view(&spec, "POST /api/v1/nodes").is_keyed_by_name());
    // A write to one object is no list of one.
    assert!(view(&spec, "PUT /api/v1/namespaces/west/pods/x").has_foreign_objects());
}

#[test]
fn a_named_resource_is_spared_only_the_pods_own_configuration() {
    let spec = json!({"limits": [only(&["secrets", "nodes"], "east")]});
    assert_eq!(seen(&spec, "GET /api/v1/secrets?fieldSelector=metadata.name=x"), ["east", "own"]);
    let nodes = view(&spec, "GET /api/v1/nodes");
    assert!(nodes.is_keyed_by_name() && nodes.sees("", "east") && !nodes.sees("", "west"));
}

#[test]
fn a_namespace_belongs_to_the_shard_of_its_name() {
    let spec = json!({"limits": [only(&["*"], "east")], "shared": [{"namespaces": ["common"]}]});
    let namespaces = view(&spec, "GET /api/v1/namespaces");
    assert_eq!(["east", "west", "common"].map(|name| namespaces.sees("", name)), [true, false, true]);
    assert!(view(&spec, "DELETE /api/v1/namespaces/west").has_foreign_objects());
}

#[test]
fn what_is_shared_brings_its_namespace_with_it() {
    for (shared, expected) in [
        (json!({"apiGroups": ["example.com"], "resources": ["monitors"]}), &["east", "west", "own"][..]),
        (json!({"resources": ["secrets"], "namespaces": ["west"]}), &["east", "west"]),
        (json!({"resources": ["nodes"]}), &["east"]),
    ] {
        let spec = json!({"limits": [only(&["*"], "east")], "shared": [shared]});
        let namespaces = view(&spec, "GET /api/v1/namespaces");
        let seen: Vec<_> =
            ["east", "west", "own"].into_iter().filter(|name| namespaces.sees("", name)).collect();
        assert_eq!(seen, expected, "{shared}");
    }
}

#[test]
fn shared_objects_are_in_every_shard() {
    let spec = json!({
        "limits": [only(&["pods", "services", "nodes"], "east")],
        "shared": [{"resources": ["pods"], "namespaces": ["west"]}, {"resources": ["nodes"]}],
    });
    assert_eq!(seen(&spec, "GET /api/v1/pods"), ["east", "west"]);
    assert_eq!(seen(&spec, "GET /api/v1/services"), ["east"]);
    assert!(!view(&spec, "GET /api/v1/nodes").has_foreign_objects());
}

#[test]
fn a_list_within_the_shard_needs_no_filter() {
    let spec = json!({"limits": [only(&["*"], "east")]});
    assert!(!view(&spec, "GET /api/v1/namespaces/east/pods").has_foreign_objects());
    assert!(view(&spec, "GET /api/v1/namespaces/west/pods").has_foreign_objects());
}

#[test]
fn other_keys_go_to_the_apiserver_where_the_limit_holds() {
    let spec =
        json!({"limits": [limit(&["*"], "tier", "In", &["a", "b"])], "shared": [{"namespaces": ["common"]}]});
    let selector = |line| view(&spec, line).label_selector();
    assert_eq!(selector("GET /api/v1/namespaces/east/pods").as_deref(), Some("tier in (a,b)"));
    assert_eq!(selector("GET /api/v1/namespaces/common/pods"), None);
    assert_eq!(selector("GET /api/v1/namespaces/own/secrets"), None);

    let mut unknown = view(&spec, "GET /apis/example.com/v1/things");
    assert!(unknown.labels_depend_on_scope() && !unknown.has_foreign_objects());
    unknown.set_scope(ResourceScope::Cluster);
    assert_eq!(unknown.label_selector(), None);
    unknown.set_scope(ResourceScope::Namespaced);
    assert!(unknown.label_selector().is_some());
}

fn assigned(name: &str, spec: Value) -> ShardAssignment {
    ShardAssignment::Shard { name: name.to_owned(), spec: serde_json::from_value(spec).unwrap() }
}

#[test]
fn a_pod_keeps_its_first_shard_but_follows_the_fence() {
    assert_eq!(HeldShard::follow(None, &ShardAssignment::Undecided("two match".into())), None);
    let first = assigned("a", json!({"limits": [only(&["*"], "east")]}));
    let held = HeldShard::follow(None, &first).unwrap();
    assert_eq!(held.drift(&first), None);

    for later in
        [ShardAssignment::Unsharded, ShardAssignment::Undecided("two match".into()), assigned("b", json!({}))]
    {
        assert_eq!(HeldShard::follow(Some(&held), &later).as_ref(), Some(&held));
        assert!(held.drift(&later).is_some());
    }

    let edited = assigned("a", json!({"limits": [only(&["*"], "west")], "fenceWrites": false}));
    let shard = HeldShard::follow(Some(&held), &edited).unwrap().shard("own").unwrap();
    assert!(held.shard("own").unwrap().fences_writes() && !shard.fences_writes());
    assert!(shard.view(&request("GET /api/v1/pods")).sees("east", "x"));
}

#[test]
fn format_1_of_the_held_shard_opens() {
    let record = br#"{"version":1,"shard":{"name":"a","spec":{"controller":{"leaderElectionName":"lock"}}}}"#;
    let held = HeldShard::decode(record).unwrap();
    assert_eq!(held.shard("own").unwrap().locks().renamed().next().unwrap().1.renamed, "lock---a");
    assert_eq!(held.encode().unwrap(), record);
    assert!(matches!(HeldShard::decode(br#"{"version":1}"#), Err(HeldShardError::Damaged(_))));
    assert!(matches!(HeldShard::decode(br#"{"version":2,"shard":null}"#), Err(HeldShardError::TooNew(2))));
}

#[test]
fn a_limit_holds_in_its_own_clusters_and_the_cluster_is_a_key() {
    let shard =
        |limit: Value| Shard::new("s", &serde_json::from_value(json!({"limits": [limit]})).unwrap(), "own");
    let sees = |shard: &Shard, line: &str, namespace| {
        ["home", "a", "b"].map(|cluster| shard.view(&request(line).in_cluster(cluster)).sees(namespace, "x"))
    };
    let mut in_a = only(&["*"], "east");
    in_a["clusters"] = json!(["a"]);
    assert_eq!(sees(&shard(in_a), "GET /api/v1/pods", "west"), [true, false, true]);
    assert_eq!(sees(&shard(only(&["*"], "east")), "GET /api/v1/secrets", "own"), [true, false, false]);

    let [a, both] =
        [&["a"][..], &["a", "b"]].map(|clusters| shard(limit(&["*"], keys::CLUSTER, "In", clusters)));
    let write = |cluster| request("DELETE /api/v1/nodes/n").in_cluster(cluster);
    assert_eq!(["a", "b"].map(|it| a.owns(&write(it), "n")), [Some(true), Some(false)]);
    assert_eq!(sees(&a, "GET /api/v1/pods", "east"), [false, true, false]);
    assert_eq!(
        [both.sees_more_than(&a), a.sees_more_than(&both)],
        [true, false],
        "so taking a cluster away is a handover"
    );
}

//! Tests of the warnings that `ctrlmesh check` gives.

use ctrlmesh_api::resource::{API_VERSION, keys};
use serde_json::{Value, json};

use super::*;

fn config(name: &str, spec: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": "ShardingConfig", "metadata": {"name": name}, "spec": spec})
}

fn selector(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
}

/// A shard that is named after its one pod, and limits Pods.
fn shard(pod: &str, key: &str, operator: &str, values: &[&str]) -> Value {
    let limit =
        json!({"relateResources": [{"resources": ["pods"]}], "selector": selector(key, operator, values)});
    config(pod, json!({"selector": selector(keys::POD_NAME, "In", &[pod]), "limits": [limit]}))
}

fn root(shards: u32, replicas: u32, canary: Value) -> Value {
    let root = json!({
        "prefix": "p", "targetStatefulSet": "db", "canary": canary,
        "auto": {"shardingSize": shards, "everyShardReplicas": replicas},
        "resourceSelector": [{"relateResources": [{"resources": ["pods"]}]}],
    });
    config("root", json!({"root": root}))
}

/// Checks `documents`, each as a file named by its position, and expects exactly these warnings.
#[track_caller]
fn assert_warnings(documents: &[Value], expected: &[&str]) {
    let report = PolicyCheckReport::of(
        documents.iter().zip(0..).map(|(it, n)| (format!("f{n}"), Ok(it.to_string().into()))),
    );
    let found: Vec<_> = report.findings.iter().map(|it| format!("{}: {}", it.file, it.problem)).collect();
    assert_eq!(
        (report.count(ProblemSeverity::Warning), found.len()),
        (expected.len(), expected.len()),
        "{found:#?}"
    );
    assert!(found.iter().zip(expected).all(|(found, expected)| found.contains(expected)), "{found:#?}");
}

#[test]
fn shards_that_divide_the_cluster_get_no_warning() {
    let by_name = |pod, operator| shard(pod, keys::NAMESPACE, operator, &["a", "b"]);
    assert_warnings(&[by_name("db-0", "In"), by_name("db-1", "NotIn")], &[]);
    // Another operator's shards are no overlap.
    assert_warnings(&[root(3, 1, Value::Null), by_name("mq-0", "In"), by_name("mq-1", "NotIn")], &[]);
    for count in 1..=32 {
        assert_warnings(&[root(count, 1, json!({"replicas": 1, "inNamespaces": ["a"]}))], &[]);
    }
}

#[test]
fn an_overlap_and_a_gap_come_with_an_example() {
    assert_warnings(
        &[
            shard("db-0", keys::NAMESPACE, "In", &["a", "b"]),
            shard("db-1", keys::NAMESPACE, "In", &["b", "c"]),
        ],
        &[
            r#"f1: ShardingConfig/db-1: spec: ShardingConfig/db-0 and ShardingConfig/db-1 overlap: both would reconcile pods in namespace "b""#,
            "gap: none of them sees pods in the namespaces that no shard lists",
        ],
    );
    assert_warnings(
        &[
            shard("db-0", keys::NAMESPACE, "In", &["default"]),
            shard("db-1", keys::SHARD_HASH, "NotIn", &["7"]),
        ],
        &[r#"reconcile pods in namespace "default""#, "sees pods in namespaces of hash 7"],
    );
}

#[test]
fn a_resource_that_only_one_shard_limits_is_an_overlap() {
    let mut first = shard("db-0", keys::NAMESPACE, "In", &["a"]);
    first["spec"]["limits"][0]["relateResources"][0]["resources"] = json!(["Pod", "svc"]);
    assert_warnings(
        &[first, shard("db-1", keys::NAMESPACE, "NotIn", &["a"])],
        &["both would reconcile services"],
    );
}

#[test]
fn shards_by_label_are_examined_too() {
    assert_warnings(
        &[shard("db-0", "tier", "In", &["gold"]), shard("db-1", "tier", "In", &["tin"])],
        &[r#"limits[0].selector: keys on the label "tier""#, "can change", "sees pods with no label tier"],
    );
}

#[test]
fn a_pod_in_two_shards_is_reported() {
    let mut second = shard("db-1", keys::NAMESPACE, "NotIn", &["a"]);
    second["spec"]["selector"] = selector(keys::POD_NAME, "In", &["db-0", "db-1"]);
    assert_warnings(
        &[shard("db-0", keys::NAMESPACE, "In", &["a"]), second],
        &["2 pods hold a shard", "the same pod"],
    );
}

#[test]
fn a_root_is_judged_by_what_it_yields() {
    let mut several = root(2, 3, Value::Null);
    assert_warnings(
        &[several.clone()],
        &["f0: ShardingConfig/root: spec.controller.leaderElectionName: is not set"],
    );
    several["spec"]["controller"] = json!({"leaderElectionName": "lock"});
    assert_warnings(&[several.clone()], &[]);
    several["spec"]["root"]["resourceSelector"] =
        json!([{"relateResources": [{"apiGroups": ["*"], "resources": ["*"]}]}]);
    assert_warnings(&[several], &["resourceSelector[0].relateResources: limits every resource"]);
    let greedy = root(16, 1, json!({"replicas": 1, "inShardHash": ["2", "3"]}));
    assert_warnings(&[greedy], &["leaves ShardingConfig/p-2-normal with no namespaces"]);
}

#[test]
fn files_are_applied_in_turn() {
    let other = json!({"kind": "ConfigMap"});
    assert_warnings(
        &[root(2, 1, Value::Null), other, root(3, 1, Value::Null)],
        &["f1: has no ShardingConfig", "f2: ShardingConfig/root: replaces the one in f0"],
    );
}

#[test]
fn labels_are_only_for_named_namespaced_resources() {
    let with = |resources: Value| {
        let mut config = root(3, 1, json!({"replicas": 1, "inNamespaces": ["a"]}));
        config["spec"]["filter"] = json!("Labels");
        config["spec"]["root"]["auto"]["strategy"] = json!("Consistent");
        config["spec"]["root"]["resourceSelector"][0]["relateResources"][0]["resources"] = resources;
        [config]
    };
    assert_warnings(&with(json!(["pods"])), &[]);
    let hidden = "nodes are cluster-scoped";
    assert_warnings(
        &with(json!(["pods", "nodes"])),
        &[hidden, "spec.filter: the agent still filters \"nodes\""],
    );
    assert_warnings(&with(json!(["nodes"])), &[hidden, "spec.filter: does nothing"]);
}

#[test]
fn a_bucket_that_no_shard_has_is_a_gap() {
    let shards =
        [shard("db-0", keys::BUCKET, "In", &["7"]), shard("db-1", keys::BUCKET, "NotIn", &["7", "200"])];
    assert_warnings(&shards, &["none of them sees pods in namespaces of bucket 200"]);
}

#[test]
fn a_cluster_scoped_resource_in_a_limit_is_pointed_out_until_it_is_shared() {
    let mut config = root(2, 1, Value::Null);
    let bundles = json!({"apiGroups": ["example.com"], "resources": ["bundles"]});
    config["spec"]["root"]["resourceSelector"][0]["relateResources"] = json!([bundles]);
    let names = json!({"plural": "bundles"});
    let definition = json!({"kind": "CustomResourceDefinition", "spec": {"group": "example.com", "scope": "Cluster", "names": names}});
    let advice = r#"add {apiGroups: ["example.com"], resources: [bundles]} to spec.shared"#;
    assert_warnings(&[config.clone(), definition.clone()], &[advice]);

    config["spec"]["shared"] = json!([bundles]);
    assert_warnings(&[config.clone(), definition], &[]);
    config["spec"]["shared"][0]["allow"] = json!(["Delete"]);
    assert_warnings(&[config], &["spec.shared[0].allow: lets every shard delete"]);
}

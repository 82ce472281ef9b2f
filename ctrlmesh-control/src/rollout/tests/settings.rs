//! What `ctrlmesh check` says of `root.rollout`.

use ctrlmesh_policy::load;
use serde_json::Value;

use super::*;

fn problems(rollout: &Value) -> Vec<String> {
    let root = json!({"prefix": "db", "targetStatefulSet": "db", "auto": {"shardingSize": 1, "everyShardReplicas": 1}, "resourceSelector": ctrlmesh_api::root::migration::every_resource(), "rollout": rollout});
    let config = json!({
        "apiVersion": ctrlmesh_api::resource::API_VERSION, "kind": "ShardingConfig", "metadata": {"name": "root"},
        "spec": {"controller": {"leaderElectionName": "lock"}, "root": root},
    });
    let problems = load(config.to_string().as_bytes()).map_or_else(|it| it, |it| it.validate());
    problems.0.iter().map(|it| format!("{:?} {it}", it.severity)).collect()
}

#[test]
fn a_check_that_could_not_fail_or_pass_is_rejected_with_the_fix() {
    let metric = |metric: Value| json!({"analysis": {"metrics": [metric]}});
    for (rollout, severity, expected) in [
        (metric(json!({"name": "errorrate", "max": 0.1})), "Error", r#"did you mean "errorRate"?"#),
        (metric(json!({"name": "latency", "max": 1})), "Error", "or add a query"),
        (metric(json!({"name": "errorRate", "max": 5})), "Error", "so 5% is 0.05"),
        (metric(json!({"name": "errorRate", "max": "5%"})), "Error", "must be a number"),
        (metric(json!({"name": "restarts"})), "Error", "could never fail"),
        (metric(json!({"name": "restarts", "max": -1})), "Error", "could never pass"),
        (metric(json!({"name": "writeRate", "min": 2, "max": 1})), "Error", "min is over max"),
        (metric(json!({"name": "restarts", "max": 1, "query": "up"})), "Error", "is built in"),
        (metric(json!({"name": "up", "min": 1, "query": " "})), "Error", "query: is empty"),
        (
            metric(json!({"name": "up", "min": 1, "query": "up{pod=\"$pod\"}"})),
            "Warning",
            "$pod is sent as it is",
        ),
        (json!({"analysis": {"checkIntervalSeconds": 0}}), "Error", "use 1 to 86400"),
        (json!({"checkFailedTimes": 3}), "Error", r#"indent it under "analysis""#),
        (json!({"progressDeadlineSeconds": 60}), "Error", "use at least 90"),
        (json!({"dryRunShared": true}), "Warning", "with one shard"),
    ] {
        let found = problems(&rollout);
        assert!(
            matches!(&found[..], [it] if it.starts_with(severity) && it.contains(expected)),
            "{rollout}: {found:?}"
        );
    }
    let query = metric(json!({"name": "up", "min": 0.5, "query": "up{pod=~\"$pods\",job=~\"a$\"}"}));
    assert_eq!([problems(&json!({})), problems(&query)].concat(), [""; 0]);
}

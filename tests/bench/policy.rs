//! The policies that the agent is measured under.

use ctrlmesh_tests::{Value, json};

/// The number of rules, unless that is what is varied.
pub const RULES: usize = 100;

/// A shard of the lower 16 of the 32 hash values.
pub fn lower_half() -> Value {
    shard("shard-hash", (0..16).map(|hash| hash.to_string()).collect())
}

/// Whether [`lower_half`] holds `namespace`. Worked out here, so that the check owes nothing to the agent's code.
pub fn is_in_lower_half(namespace: &str) -> bool {
    namespace.bytes().map(u32::from).sum::<u32>() % 32 < 16
}

/// A shard of these values of one of the computed keys.
pub fn shard(key: &str, values: Vec<String>) -> Value {
    let requirement =
        json!({"key": format!("ctrlmesh.kusionstack.io/{key}"), "operator": "In", "values": values});
    resource(
        "ShardingConfig",
        json!({
            "selector": {"matchLabels": {"app": "operator"}},
            "limits": [{"selector": {"matchExpressions": [requirement]}}],
        }),
    )
}

/// `shard` with `count` breaker rules. The last charges for every read of a ConfigMap, and never runs out.
pub fn with_rules(shard: &Value, count: usize) -> String {
    with_rules_charging("get", shard, count)
}

/// As [`with_rules`], with the last rule on another `verb`.
pub fn with_rules_charging(verb: &str, shard: &Value, count: usize) -> String {
    format!("{shard}\n---\n{}", breaker(verb, count))
}

/// A CircuitBreaker with `count` rules. The last charges for `verb` on any ConfigMap, and never runs out.
pub fn breaker(verb: &str, count: usize) -> Value {
    let rule = |index: usize| {
        let resource = ["configmaps", "pods", "secrets", "services"][index % 4];
        let matches = if index + 1 == count {
            json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": [verb]})
        } else {
            json!({"apiGroups": [""], "resources": [resource], "verbs": ["*"], "namespaces": [format!("tenant-{index}")]})
        };
        json!({
            "name": format!("rule-{index}"),
            "triggerPolicy": "LimiterOnly",
            "bucket": {"burst": 10_000_000, "limit": 100, "interval": "1s"},
            "resourceRules": [matches],
        })
    };
    resource("CircuitBreaker", json!({"rateLimitings": (0..count).map(rule).collect::<Vec<_>>()}))
}

/// One of ctrlmesh's resources.
pub fn resource(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "ctrlmesh.kusionstack.io/v1alpha1", "kind": kind, "metadata": {"name": "bench"}, "spec": spec})
}

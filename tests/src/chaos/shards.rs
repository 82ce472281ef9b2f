//! The shards of a chaos test, and the policy that gives a pod its shard.

use ctrlmesh_api::resource::keys;
use serde_json::{Value, json};

use crate::manifest::{file, resource};

/// How many shards, and so pods, there are.
pub const SHARDS: usize = 3;

/// The shard of a namespace, worked out without the code under test.
pub fn owner(namespace: &str) -> usize {
    namespace.bytes().map(usize::from).sum::<usize>() % 32 % SHARDS
}

/// The policy of a pod that sees what belongs to `shards`, with `more` documents. Its breaker refuses nothing, but
/// makes each write a write to the state directory.
pub fn policy(shards: &[usize], more: &[Value]) -> String {
    let hashes: Vec<_> =
        (0..32).filter(|it| shards.contains(&(it % SHARDS))).map(|it| it.to_string()).collect();
    let selector =
        json!({"matchExpressions": [{"key": keys::SHARD_HASH, "operator": "In", "values": hashes}]});
    let shard = json!({"selector": {"matchLabels": {"app": "operator"}}, "limits": [{"selector": selector}]});
    let rule = json!({
        "name": "writes", "triggerPolicy": "LimiterOnly", "resourceRules": [{"verbs": ["create", "patch", "delete"]}],
        "bucket": {"burst": 10_000, "limit": 10_000, "interval": "1s"},
    });
    let breaker = resource("CircuitBreaker", "roomy", json!({"rateLimitings": [rule]}));
    file(&[&[resource("ShardingConfig", "shard", shard), breaker], more].concat())
}

//! How the children of a root with the strategy `Consistent` divide real namespaces.

#![cfg(test)]

use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_api::root::children;
use ctrlmesh_policy::shard::Shard;
use ctrlmesh_wire::request::{QueryString, RequestInfo};
use serde_json::{Value, json};

fn consistent(canary: Value, shards: u32) -> ShardingConfig {
    serde_json::from_value(json!({"metadata": {"name": "root", "namespace": "ops"}, "spec": {"root": {
        "prefix": "p", "targetStatefulSet": "db", "canary": canary,
        "auto": {"shardingSize": shards, "everyShardReplicas": 2, "strategy": "Consistent"},
        "resourceSelector": [{"selector": {"matchLabels": {"tier": "gold"}}}],
    }}}))
    .unwrap()
}

/// The one child that sees each of `team-1` to `team-1000`, as its agents would decide.
fn owners(config: &ShardingConfig) -> Vec<usize> {
    let list = RequestInfo::classify("GET", "/api/v1/pods", &QueryString::default()).unwrap();
    let views: Vec<_> = children(config).iter().map(|it| Shard::new("", &it.spec, "").view(&list)).collect();
    let owner = |namespace: String| {
        let seeing: Vec<_> = (0..views.len()).filter(|&it| views[it].sees(&namespace, "x")).collect();
        assert_eq!(seeing.len(), 1, "{namespace}");
        seeing[0]
    };
    (1..=1000).map(|number| owner(format!("team-{number}"))).collect()
}

#[test]
fn a_thousand_teams_are_spread_evenly_and_few_move_to_a_ninth_shard() {
    let [eight, nine] = [8, 9].map(|count| owners(&consistent(Value::Null, count)));
    let largest = (0..8).map(|shard| eight.iter().filter(|it| **it == shard).count()).max();
    let moved: Vec<_> =
        eight.iter().zip(&nine).filter(|(old, new)| old != new).map(|(_, new)| *new).collect();
    assert_eq!(largest, Some(133), "the mean is 125");
    assert_eq!(moved, [8; 115]);
}

#[test]
fn consistent_shards_leave_a_canary_its_namespaces_and_can_be_many() {
    let named = owners(&consistent(json!({"replicas": 1, "inNamespaces": ["team-2"]}), 100));
    assert_eq!((named[1], named.iter().filter(|it| **it == 0).count()), (0, 1));
    assert!(owners(&consistent(json!({"replicas": 1, "inShardHash": ["1"]}), 3)).contains(&0));
    assert_eq!([256, 257].map(|count| children(&consistent(Value::Null, count)).len()), [256, 0]);
}

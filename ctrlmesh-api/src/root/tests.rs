use kube::ResourceExt;
use serde_json::{Value, json};

use super::strategy::{assign_buckets, hash_block};
use super::*;
use crate::hash::{BUCKETS, HASHES, bucket, shard_hash};
use crate::resource::{ShardingConfig, keys};

fn root(canary: Value, shards: u32) -> ShardingConfig {
    serde_json::from_value(json!({"metadata": {"name": "root", "namespace": "ops"}, "spec": {
        "selector": {"matchLabels": {"app": "db"}},
        "controller": {"leaderElectionName": "lock"},
        "fenceWrites": true,
        "root": {
            "prefix": "p", "targetStatefulSet": "db", "canary": canary,
            "auto": {"shardingSize": shards, "everyShardReplicas": 2},
            "resourceSelector": [{"selector": {"matchLabels": {"tier": "gold"}}}],
        },
    }}))
    .unwrap()
}

/// Each child as `name: pods; requirements`.
fn outline(config: &ShardingConfig) -> Vec<String> {
    let outline = |child: &ShardingConfig| {
        let selectors = [&child.spec.selector, &child.spec.limits[0].selector];
        let added = selectors.iter().flat_map(|it| &it.as_ref().unwrap().match_expressions);
        let added: Vec<_> = added.map(|it| it.to_string().split_once('/').unwrap().1.to_owned()).collect();
        format!("{}: {}", child.name_any(), added.join("; "))
    };
    children(config).iter().map(outline).collect()
}

#[test]
fn the_hash_is_controller_meshs() {
    assert_eq!(["default", "kube-system", "team-a", "demo-0a"].map(shard_hash), [5, 25, 21, 3]);
}

#[test]
fn the_canary_takes_the_first_pods_and_its_namespaces() {
    let children = outline(&root(json!({"replicas": 1, "inNamespaces": ["a", "b"]}), 16));
    assert_eq!(
        [&children[0], &children[1], &children[16]],
        [
            "p-0-canary: pod-name in (db-0); namespace in (a,b)",
            "p-1-normal: pod-name in (db-1,db-2); namespace notin (a,b); shard-hash in (0,1)",
            "p-16-normal: pod-name in (db-31,db-32); namespace notin (a,b); shard-hash in (30,31)",
        ]
    );
    let by_hash = outline(&root(json!({"replicas": 2, "inShardHash": ["1"]}), 16));
    assert_eq!(by_hash[0], "p-0-canary: pod-name in (db-0,db-1); shard-hash in (1)");
    assert_eq!(by_hash[1], "p-1-normal: pod-name in (db-2,db-3); shard-hash notin (1); shard-hash in (0,1)");
}

#[test]
fn a_canary_without_pods_or_namespaces_is_as_none() {
    for canary in [Value::Null, json!({"replicas": 0, "inNamespaces": ["a"]}), json!({"replicas": 1})] {
        assert_eq!(outline(&root(canary, 32))[0], "p-1-normal: pod-name in (db-0,db-1); shard-hash in (0)");
    }
}

#[test]
fn a_child_inherits_from_its_root() {
    let child = children(&root(Value::Null, 1)).remove(0);
    assert_eq!(child.namespace().unwrap(), "ops");
    assert_eq!(child.labels()[keys::AUTO_SHARDING_ROOT], "root");
    assert_eq!(
        (child.spec.lock(), child.spec.fence_writes, &child.spec.root),
        (Some("lock"), Some(true), &None)
    );
    assert_eq!(child.spec.selector.unwrap().match_labels["app"], "db");
    assert_eq!(child.spec.limits[0].selector.as_ref().unwrap().match_labels["tier"], "gold");
}

#[test]
fn a_root_from_before_resource_selector_was_required_divided_every_resource() {
    let mut config = root(Value::Null, 32);
    config.spec.root.as_mut().unwrap().resource_selector.clear();
    assert_eq!(outline(&config)[5], "p-6-normal: pod-name in (db-10,db-11); shard-hash in (5)");
}

#[test]
fn every_hash_has_one_shard_and_every_shard_a_hash() {
    for count in 1..=HASHES {
        let blocks: Vec<_> = (0..count).map(|index| hash_block(index, count)).collect();
        assert!(blocks.iter().all(|block| !block.is_empty()), "{count}");
        assert!(blocks.into_iter().flatten().eq(0..HASHES), "{count}");
    }
    assert_eq!([0, 1, 2].map(|index| hash_block(index, 3)), [0..11, 11..22, 22..32]);
    assert_eq!(hash_block(6, 7), 30..32);
    assert!((0..9).all(|index| (3..=4).contains(&hash_block(index, 9).len())));
}

#[test]
fn a_disabled_or_impossible_root_yields_nothing() {
    let mut disabled = root(Value::Null, 2);
    disabled.spec.root.as_mut().unwrap().disable = true;
    for config in
        [disabled, root(Value::Null, 0), root(Value::Null, 33), root(json!({"replicas": u32::MAX}), 2)]
    {
        assert_eq!(children(&config), []);
    }
}

#[test]
fn buckets_and_their_shards_never_change() {
    // The first three are the low bytes of FNV's published test vectors.
    assert_eq!(["", "a", "foobar"].map(bucket), [0xc5, 0x2c, 0x68]);
    assert_eq!(["default", "kube-system", "team-a", "team-1"].map(bucket), [222, 94, 214, 102]);
    let third: Vec<_> = (85..128).chain(214..256).collect();
    assert_eq!(assign_buckets(3), [Vec::from_iter(0..85), Vec::from_iter(128..214), third]);
}

#[test]
fn buckets_are_spread_evenly_and_move_only_to_a_new_shard() {
    let mut before = Vec::<Vec<u32>>::new();
    for count in 1..=BUCKETS {
        let shards = assign_buckets(count);
        let even = (BUCKETS / count) as usize..=BUCKETS.div_ceil(count) as usize;
        assert!(shards.iter().all(|it| even.contains(&it.len())), "{count}");
        let mut all = shards.concat();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..BUCKETS), "{count}");
        assert!(before.iter().zip(&shards).all(|(old, new)| old.starts_with(new)), "{count}");
        before = shards;
    }
}

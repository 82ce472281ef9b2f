use ctrlmesh_api::resource::{ShardingConfig, keys};
use serde_json::{Value, json};

use super::WriteDenial::{Hidden, NotOwner, Undeletable};
use super::WritePermission::{AnyShard, Denied, Owner, OwnerIfChild};
use super::*;
use crate::assignment::ShardAssignment;
use crate::resources::PolicyResources;
use crate::testing::request;

fn limit(resources: &[&str], namespaces: &[&str]) -> Value {
    let requirement = json!({"key": keys::NAMESPACE, "operator": "In", "values": namespaces});
    json!({"relateResources": [{"resources": resources}], "selector": {"matchExpressions": [requirement]}})
}

fn shard(spec: Value) -> Shard {
    Shard::new("s", &serde_json::from_value(spec).unwrap(), "own")
}

/// What `shard` may do to the object at `path`: update it, write its status, and delete it.
fn rights(shard: &Shard, path: &str) -> [WritePermission; 3] {
    [format!("PUT {path}"), format!("PUT {path}/status"), format!("DELETE {path}")].map(|line| {
        let write = request(&line);
        shard.permission(&write, &write.name)
    })
}

const OWNED: [WritePermission; 3] = [Owner; 3];
const HIDDEN: [WritePermission; 3] = [Denied(Hidden); 3];
const OTHERS: [WritePermission; 3] = [Denied(NotOwner); 3];
const SHARED_OWNED: [WritePermission; 3] = [AnyShard, Owner, OwnerIfChild];
const SHARED_OTHERS: [WritePermission; 3] = [AnyShard, Denied(NotOwner), Denied(NotOwner)];

#[test]
fn each_kind_of_object_has_its_own_writers() {
    let shard = shard(json!({
        "limits": [limit(&["pods", "secrets", "services", "nodes", "persistentvolumes"], &["mine"])],
        "shared": [{"resources": ["services", "persistentvolumes"]}],
    }));
    for (path, mine, theirs) in [
        ("namespaces/NAME/pods/p", OWNED, HIDDEN),
        ("namespaces/NAME/replicationcontrollers/r", OWNED, OTHERS),
        ("namespaces/NAME/services/s", SHARED_OWNED, SHARED_OTHERS),
        ("nodes/NAME", OWNED, HIDDEN),
        ("persistentvolumes/NAME", OWNED, OTHERS),
        ("namespaces/NAME", OWNED, OTHERS),
        (
            "componentstatuses/NAME",
            [AnyShard, Owner, Denied(Undeletable)],
            [AnyShard, Denied(NotOwner), Denied(Undeletable)],
        ),
        ("namespaces/NAME/events/e", [AnyShard; 3], [AnyShard; 3]),
    ] {
        let of = |name| rights(&shard, &format!("/api/v1/{}", path.replace("NAME", name)));
        assert_eq!([of("mine"), of("theirs")], [mine, theirs], "{path}");
    }
    for (resource, expected) in
        [("secrets", SHARED_OTHERS), ("serviceaccounts", SHARED_OTHERS), ("pods", HIDDEN)]
    {
        assert_eq!(rights(&shard, &format!("/api/v1/namespaces/own/{resource}/x")), expected, "{resource}");
    }
}

#[test]
fn every_way_of_deleting_is_a_delete() {
    let shard =
        shard(json!({"limits": [limit(&["widgets"], &["mine"])], "shared": [{"resources": ["pods"]}]}));
    for (line, expected) in [
        ("POST /api/v1/namespaces/theirs/pods/p/eviction", Denied(NotOwner)),
        ("DELETE /api/v1/namespaces/theirs/pods", Denied(NotOwner)),
        ("DELETE /api/v1/nodes", Denied(Undeletable)),
        ("PUT /api/v1/namespaces/theirs/finalize", Denied(NotOwner)),
        ("PUT /apis/apps/v1/namespaces/theirs/deployments/d/scale", Denied(NotOwner)),
        ("POST /api/v1/namespaces/theirs/serviceaccounts/a/token", AnyShard),
    ] {
        let write = request(line);
        assert_eq!(shard.permission(&write, &write.name), expected, "{line}");
    }
}

#[test]
fn a_name_may_be_generated_unless_the_object_might_then_be_hidden() {
    let create = request("POST /api/v1/namespaces");
    for (divided, expected) in [("*", Denied(Hidden)), ("pods", Owner)] {
        assert_eq!(
            shard(json!({"limits": [limit(&[divided], &["mine"])]})).permission(&create, ""),
            expected
        );
    }
}

#[test]
fn allow_gives_its_writes_to_every_shard_and_no_others() {
    let allowing = |shared: Value| shard(json!({"limits": [limit(&["*"], &["mine"])], "shared": [shared]}));
    let nodes = allowing(json!({"resources": ["nodes"], "allow": ["Delete"]}));
    assert_eq!(rights(&nodes, "/api/v1/nodes/theirs"), [AnyShard, Denied(NotOwner), AnyShard]);

    let everything = allowing(json!({"namespaces": ["common"], "allow": ["Delete", "Status"]}));
    assert_eq!(rights(&everything, "/api/v1/namespaces/common/pods/p"), [AnyShard; 3]);
    assert_eq!(rights(&everything, "/api/v1/namespaces/theirs/pods/p"), HIDDEN);
    assert_eq!(rights(&everything, "/api/v1/namespaces/common"), OTHERS);
}

#[test]
fn namespaces_are_shared_if_shared_names_them_and_no_limit_does() {
    for (resources, expected) in [(&["*"], SHARED_OTHERS), (&["namespaces"], OTHERS)] {
        let spec =
            json!({"limits": [limit(resources, &["mine"])], "shared": [{"resources": ["namespaces"]}]});
        assert_eq!(rights(&shard(spec), "/api/v1/namespaces/theirs"), expected, "{resources:?}");
    }
}

#[test]
fn a_limit_on_real_labels_owns_every_namespace_only_if_it_stands_alone() {
    let by_label =
        json!({"relateResources": [{"resources": ["pods"]}], "selector": {"matchLabels": {"tier": "a"}}});
    let service = "/api/v1/namespaces/theirs/services/s";
    assert_eq!(rights(&shard(json!({"limits": [by_label]})), service), OWNED);
    assert_eq!(
        rights(&shard(json!({"limits": [by_label, limit(&["secrets"], &["mine"])]})), service),
        OTHERS
    );
}

/// The names of those of `configs`' shards that may write the status of the object at `path`.
fn owners(configs: &[(&str, Value)], path: &str) -> Vec<String> {
    let shards = configs
        .iter()
        .map(|(name, spec)| ShardingConfig::new(name, serde_json::from_value(spec.clone()).unwrap()));
    let resources = PolicyResources { shards: shards.collect(), ..PolicyResources::default() };
    let owning = resources.planned_shards().into_iter().filter_map(|config| {
        let ShardAssignment::Shard { name, spec } = ShardAssignment::to(config, &resources) else {
            return None;
        };
        (rights(&Shard::new(&name, &spec, "own"), path)[1] == Owner).then_some(name)
    });
    owning.collect()
}

#[test]
fn the_first_shard_by_name_owns_what_must_not_be_left_to_nobody() {
    let listing = |namespace, lock| json!({"limits": [limit(&["pods"], &[namespace])], "controller": {"leaderElectionName": lock}});
    let configs = [("b", listing("west", "db")), ("a", listing("east", "db"))];
    for (path, expected) in [
        ("namespaces/own/services/s", &["a"][..]),
        ("nodes/unlisted", &["a"]),
        ("nodes/west", &["b"]),
        ("namespaces/unlisted/services/s", &[]),
        ("namespaces/unlisted", &[]),
    ] {
        assert_eq!(owners(&configs, &format!("/api/v1/{path}")), expected, "{path}");
    }
    let two_operators = [("a", listing("east", "db")), ("b", listing("west", "mq"))];
    assert_eq!(owners(&two_operators, "/api/v1/nodes/unlisted"), ["a", "b"]);
}

#[test]
fn under_a_root_every_name_has_one_owner() {
    let whole = json!({"relateResources": [{"resources": ["pods"]}]});
    for selector in [whole, limit(&["pods"], &["east", "west"])] {
        let root = json!({
            "prefix": "db", "targetStatefulSet": "db", "auto": {"shardingSize": 3, "everyShardReplicas": 1},
            "canary": {"replicas": 1, "inNamespaces": ["east"]}, "resourceSelector": [selector],
        });
        for path in ["nodes/east", "nodes/west", "nodes/n1", "nodes/zebra", "namespaces/own/services/s"] {
            let owners = owners(&[("root", json!({"root": root}))], &format!("/api/v1/{path}"));
            assert_eq!(owners.len(), 1, "{path} under {selector}: {owners:?}");
        }
    }
}

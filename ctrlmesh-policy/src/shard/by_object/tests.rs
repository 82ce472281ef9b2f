//! In the namespace `shop`, `web` and `mail` are in the first of two shards, and `db` and `api` in the second.

use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_api::root;
use serde_json::{Value, json};

use super::ObjectPlacement::{ByChain, ByController, ByOwnName, Unowned};
use super::*;
use crate::resources::PolicyResources;
use crate::shard::{Shard, WriteDenial, WritePermission};
use crate::testing::request;
use crate::webhook::ReviewedObject;

const WORKLOADS: &str = "deployments.apps replicasets.apps pods";

fn root(resources: &str, auto: Value) -> ShardingConfig {
    let root = json!({
        "prefix": "op", "targetStatefulSet": "op", "auto": auto, "canary": {"replicas": 1, "inNamespaces": ["trial"]},
        "resourceSelector": [{"relateResources": [{"resources": Vec::from_iter(resources.split(' '))}]}],
    });
    ShardingConfig::new("root", serde_json::from_value(json!({"root": root})).unwrap())
}

/// The canary, and then `count` shards.
fn shards(resources: &str, by: &str, count: u32) -> Vec<Shard> {
    let children = root::children(&root(resources, json!({"shardingSize": count, "by": by})));
    children.iter().map(|it| Shard::new("s", &it.spec, "ops")).collect()
}

/// `text` is `API_VERSION KIND NAME`, or empty.
fn owner(text: &str) -> Option<OwnerRef> {
    let [api_version, kind, name] = Vec::from_iter(text.split(' ').map(String::from)).try_into().ok()?;
    Some(OwnerRef { api_version, kind, name, controller: Some(true) })
}

#[test]
fn a_child_is_hidden_by_its_controller_only_if_that_can_have_none() {
    let (deployment, set, widget) = ("apps/v1 Deployment a", "apps/v1 ReplicaSet a", "x.io/v1 Widget a");
    for (divided, path, controller, expected) in [
        (WORKLOADS, "apis/apps/v1 deployments", widget, ByOwnName),
        (WORKLOADS, "apis/apps/v1 replicasets", deployment, ByController),
        (WORKLOADS, "apis/apps/v1 replicasets", "other.io/v1 Deployment a", ByChain),
        (WORKLOADS, "apis/apps/v1 replicasets", "", Unowned),
        (WORKLOADS, "api/v1 pods", set, ByChain),
        (WORKLOADS, "api/v1 services", deployment, ByController),
        (WORKLOADS, "api/v1 services", "", Unowned),
        ("replicasets.apps pods", "api/v1 pods", set, ByController),
        ("pods", "api/v1 pods", set, ByOwnName),
        ("deployments.apps jobs.batch", "apis/batch/v1 jobs", "", ByOwnName),
        ("cronjobs.batch jobs.batch", "apis/batch/v1 jobs", "", Unowned),
        ("widgets.x.io", "apis/x.io/v1 widgets", widget, ByOwnName),
        ("widgets.x.io secrets", "api/v1 secrets", widget, ByController),
        ("widgets.x.io secrets", "api/v1 secrets", "", Unowned),
        ("widgets.x.io deployments.apps pods", "api/v1 pods", deployment, ByChain),
        ("widgets.x.io parts.x.io", "apis/x.io/v1 parts", widget, ByController),
        ("widgets.x.io parts.x.io", "apis/x.io/v1 parts", deployment, ByOwnName),
        ("widgets.x.io parts.x.io bolts.x.io", "apis/x.io/v1 bolts", "x.io/v1 Part a", ByChain),
        ("services.x.io services.v1.core", "api/v1 services", "x.io/v1 Service a", ByController),
        ("indices.x.io secrets", "api/v1 secrets", "x.io/v1 Index a", ByController),
        ("proxies.x.io secrets", "api/v1 secrets", "x.io/v1 Proxy a", ByController),
        ("widgetsets.x.io secrets", "api/v1 secrets", widget, ByChain),
    ] {
        let object = request(&format!("PUT /{}/n", path.replace(' ', "/namespaces/shop/")));
        let placement = shards(divided, "Object", 2)[1].placement(&object, owner(controller).as_ref());
        assert_eq!(placement, expected, "{divided}: {path} of {controller}");
    }
}

#[test]
fn a_namespace_is_divided_among_the_shards_unless_it_is_the_canarys() {
    let shards = shards(WORKLOADS, "Object", 2);
    let seen_by = |list: &str, namespace: &str, name: &str, controller: &str| {
        let sees = |it: &usize| {
            shards[*it].view(&request(list)).sees_object(namespace, name, owner(controller).as_ref())
        };
        Vec::from_iter((0..3).filter(sees))
    };
    let (deployments, sets) =
        ("GET /apis/apps/v1/deployments", "GET /apis/apps/v1/namespaces/shop/replicasets");
    assert_eq!(["web", "db"].map(|name| seen_by(deployments, "shop", name, "")), [[1], [2]]);
    assert_eq!(seen_by(deployments, "trial", "web", ""), [0]);
    assert_eq!(seen_by(sets, "shop", "web", "apps/v1 Deployment db"), [2]);
    assert_eq!(seen_by(sets, "shop", "web", ""), [1, 2]);
    let co_owner = owner("apps/v1 Deployment db").map(|it| OwnerRef { controller: None, ..it });
    assert!(shards[1].view(&request(sets)).sees_object("shop", "web", co_owner.as_ref()));
    assert_eq!(
        [deployments, sets].map(|it| shards[1].view(&request(it)).is_known_to_hide("shop", "db")),
        [true, false]
    );
    assert_eq!(seen_by("GET /api/v1/pods", "shop", "web", "apps/v1 ReplicaSet db"), [1, 2]);

    let view = shards[1].view(&request(sets));
    assert!(view.has_foreign_objects() && view.server_side_filter(Some(0)).is_none());
}

#[test]
fn a_write_is_for_the_shard_of_the_name_at_the_top() {
    use WritePermission::{AnyShard, Denied, Owner};
    let shard = &shards(WORKLOADS, "Object", 2)[1];
    for (line, name, expected) in [
        ("POST /api/v1/namespaces/shop/pods", "web", Owner),
        ("POST /api/v1/namespaces/shop/pods", "db", Denied(WriteDenial::OtherBucket)),
        ("POST /api/v1/namespaces/trial/pods", "web", Denied(WriteDenial::Hidden)),
        ("PUT /api/v1/namespaces/shop/services/web", "db", Denied(WriteDenial::OtherBucket)),
        ("POST /api/v1/namespaces/shop/services", "", Denied(WriteDenial::OtherBucket)),
        ("POST /apis/apps/v1/namespaces/shop/deployments", "", Denied(WriteDenial::OtherBucket)),
        ("PUT /api/v1/namespaces/ops/secrets/a", "a", AnyShard),
    ] {
        assert_eq!(shard.permission(&request(line), name), expected, "{line} of {name}");
    }
    assert_ne!(shard.permission(&request("POST /api/v1/namespaces/ops/services"), "a"), AnyShard);
}

#[test]
fn only_the_shards_that_lose_buckets_to_another_hand_over_to_it() {
    let (two, three) = (shards(WORKLOADS, "Object", 2), shards(WORKLOADS, "Object", 3));
    let gives = |from: usize, to: usize| two[from].gives_up_to(Some(&three[from]), &three[to]);
    assert_eq!(
        [gives(1, 3), gives(2, 3), gives(1, 2), gives(1, 0), gives(0, 3)],
        [true, true, false, false, false]
    );
    let write = request("PUT /api/v1/namespaces/shop/services/s");
    assert_eq!(["web", "mail"].map(|top| two[1].loses(&three[1], &write, top)), [false, true]);
    assert!(two[1].follows_controllers_as(&three[1]) && !two[1].gives_up_to(None, &two[2]));
}

#[test]
fn with_other_resources_or_by_namespace_any_object_may_have_moved() {
    let before = shards(WORKLOADS, "Object", 2);
    let write = request("PUT /api/v1/namespaces/shop/services/s");
    for after in [shards("replicasets.apps pods", "Object", 2), shards(WORKLOADS, "Namespace", 2)] {
        for (old, new) in [(&before, &after), (&after, &before)] {
            assert!(!old[1].follows_controllers_as(&new[1]) && !old[1].has_permissions_of(&new[1]));
            assert!(old[1].gives_up_to(Some(&new[1]), &new[2]) && old[1].gives_up_to(None, &new[2]));
            assert!((1..=2).any(|it| old[it].loses(&new[it], &write, "web")));
            assert!(!old[1].gives_up_to(Some(&old[1]), &new[2]));
        }
    }
}

#[test]
fn a_review_goes_to_the_shard_that_alone_sees_its_object() {
    let shard = &shards(WORKLOADS, "Object", 2)[1];
    let of = |name: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "controller": true}]}});
    for (resource, mut request, expected) in [
        ("deployments", json!({"name": "web", "subResource": "scale"}), Some(true)),
        ("deployments", json!({"name": "db", "object": {}}), Some(false)),
        ("deployments", json!({"object": {}}), None),
        ("replicasets", json!({"object": of("web")}), Some(true)),
        ("replicasets", json!({"name": "web", "object": of("web"), "oldObject": of("db")}), Some(false)),
        ("replicasets", json!({"name": "db", "object": {}}), None),
        ("replicasets", json!({"name": "db", "subResource": "scale"}), None),
    ] {
        (request["namespace"], request["resource"]) =
            (json!("shop"), json!({"group": "apps", "resource": resource}));
        let review = json!({"kind": "AdmissionReview", "request": request}).to_string();
        assert_eq!(ReviewedObject::read(review.as_bytes()).unwrap().is_in(shard), expected, "{review}");
    }
}

#[test]
fn a_wildcard_or_modulo_is_refused() {
    for (resources, strategy, expected) in
        [("*", None, "must name each resource"), ("pods", Some("Modulo"), "remove it")]
    {
        let shards = vec![root(resources, json!({"shardingSize": 2, "by": "Object", "strategy": strategy}))];
        let problems = PolicyResources { shards, ..PolicyResources::default() }.validate();
        assert!(problems.errors().any(|it| it.message.contains(expected)), "{problems}");
    }
}

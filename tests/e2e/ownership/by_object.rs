//! One namespace in two shards, under `by: Object`. The pod holds the first.

use ctrlmesh_tests::BucketOwners;
use ctrlmesh_tests::manifest::{PROTOBUF, protobuf_envelope, protobuf_field};

use super::*;

const NOT_OWN: &str = "neither its name nor its controller's";

/// A namespace with a Deployment in each shard, each with a ReplicaSet that has a Pod.
struct Shop {
    op: Operator,
    /// The Deployment, ReplicaSet and Pod of the first shard. The children's own names would put them in the second.
    own: [Value; 3],
    foreign: [Value; 3],
}

impl Shop {
    async fn create() -> Result<Self> {
        let op = Operator::create().await?;
        let family = async |shard: u32| -> Result<[Value; 3]> {
            let deployment = op.admin.create(workload("Deployment", &op, &name(&op, "web", shard))).await?;
            let set = workload("ReplicaSet", &op, &name(&op, "set", 3 - shard));
            let set = op.admin.create(controlled(set, &deployment)).await?;
            let pod = pod_object(&op.mine, &name(&op, "pod", 3 - shard), "web");
            Ok([deployment, set.clone(), op.admin.create(controlled(pod, &set)).await?])
        };
        Ok(Self { own: family(1).await?, foreign: family(2).await?, op })
    }

    fn pod(&self) -> PodBuilder {
        let root = json!({
            "prefix": "op", "targetStatefulSet": "op", "auto": {"shardingSize": 2, "by": "Object"},
            "resourceSelector": [{"relateResources": [{"resources": ["deployments.apps", "replicasets.apps", "pods"]}]}],
        });
        self.op.pod(0, &resource("ShardingConfig", "root", json!({"root": root})).to_string())
    }

    fn collection(&self, resource: &str) -> String {
        let group = if resource.ends_with("ts") { "apis/apps/v1" } else { "api/v1" };
        format!("/{group}/namespaces/{}/{resource}", self.op.mine)
    }

    fn path(&self, object: &Value) -> String {
        format!(
            "{}/{}",
            self.collection(&format!("{}s", text(&object["kind"]).to_lowercase())),
            name_of(object)
        )
    }
}

/// A name that is in `shard`.
fn name(op: &Operator, prefix: &str, shard: u32) -> String {
    let owners = BucketOwners::new(2);
    let mut names = (0..).map(|number| format!("{prefix}-{number}"));
    names.find(|it| owners.shard_of(&format!("{}/{it}", op.mine)) == shard).unwrap_or_default()
}

fn workload(kind: &str, op: &Operator, name: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod_object("", "", "")["spec"]});
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": {"namespace": op.mine, "name": name},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": template},
    })
}

/// A merge patch that makes `controller` an object's only owner.
fn adoption(controller: &Value) -> Value {
    controlled(json!({}), controller)
}

fn controlled(mut object: Value, controller: &Value) -> Value {
    object["metadata"]["ownerReferences"] = json!([{
        "apiVersion": controller["apiVersion"], "kind": controller["kind"], "controller": true,
        "name": name_of(controller), "uid": controller["metadata"]["uid"],
    }]);
    object
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

async fn patch(client: &Client, path: String, patch: &Value) -> Result<Reply> {
    client.request("PATCH", path).body("application/merge-patch+json", patch.to_string()).send().await
}

#[tokio::test]
async fn a_child_is_seen_with_its_controller_and_a_child_of_a_child_by_all() -> Result<()> {
    let shop = Shop::create().await?;
    let pod = shop.pod().start().await?;
    let table = "application/json;as=Table;g=meta.k8s.io;v=v1";
    for (index, resource) in ["deployments", "replicasets", "pods"].into_iter().enumerate() {
        for accept in ["application/json", "application/yaml", PROTOBUF, table] {
            let reply = pod
                .client()?
                .get(shop.collection(resource))
                .header("accept", accept)
                .send()
                .await?
                .success()?;
            let shows = |family: &[Value; 3]| {
                let uid = text(&family[index]["metadata"]["uid"]).as_bytes();
                reply.body.windows(uid.len()).any(|it| it == uid)
            };
            assert_eq!(
                [shows(&shop.own), shows(&shop.foreign)],
                [true, resource == "pods"],
                "{resource} {accept}"
            );
        }
    }
    // One of the two comes first, and is another shard's on a page of its own.
    let sets = format!("{}?", shop.collection("replicasets"));
    assert_eq!(pod.client()?.paged_names(&sets, 1).await?, [name_of(&shop.own[1])]);
    Ok(())
}

#[tokio::test]
async fn a_write_is_for_the_shard_at_the_top_of_the_chain() -> Result<()> {
    let shop = Shop::create().await?;
    let pod = shop.pod().start().await?;
    let (client, label) = (pod.client()?, json!({"metadata": {"labels": {"touched": "yes"}}}));
    for (own, foreign) in shop.own.iter().zip(&shop.foreign) {
        patch(&client, shop.path(own), &label).await?.success()?;
        assert_refused(&patch(&client, shop.path(foreign), &label).await?, NOT_OWN);
        assert_refused(&client.delete(shop.path(foreign)).send().await?, NOT_OWN);
    }

    let create = async |set: &Value| {
        let [kind, name, uid] =
            ["ReplicaSet", name_of(set), text(&set["metadata"]["uid"])].map(str::as_bytes);
        let owner =
            [(1, kind), (3, name), (4, uid), (5, b"apps/v1")].map(|(number, it)| protobuf_field(number, it));
        // It is not marked as the controller, and counts as the first owner.
        let object =
            protobuf_field(1, &[protobuf_field(2, b"made-"), protobuf_field(13, &owner.concat())].concat());
        let body = [protobuf_envelope("v1", "ConfigMap", object.len()), object].concat();
        client.post(shop.collection("configmaps")).body(PROTOBUF, body).send().await
    };
    create(&shop.own[1]).await?.success()?;
    assert_refused(&create(&shop.foreign[1]).await?, NOT_OWN);

    // An apply makes a child whatever its own name, and to delete what is absent is harmless.
    let child =
        |shard, parent| controlled(config_map(&shop.op.mine, &name(&shop.op, "applied", shard)), parent);
    client.apply(child(2, &shop.own[2])).await?;
    let refusal = client.apply(child(1, &shop.foreign[0])).await.err().map(|it| format!("{it:#}"));
    assert!(refusal.as_ref().is_some_and(|it| it.contains("neither its name")), "{refusal:?}");
    let absent = format!("{}/{}", shop.collection("configmaps"), name(&shop.op, "absent", 2));
    assert_eq!(client.delete(absent).send().await?.status, 404);

    // A `deletecollection` succeeds only if nothing that the shard sees is left.
    assert_refused(&client.delete(shop.collection("pods")).send().await?, NOT_OWN);
    let own_pods =
        format!("{}?fieldSelector=metadata.name!%3D{}", shop.collection("pods"), name_of(&shop.foreign[2]));
    for (index, resource, path) in [(2, "pods", own_pods), (1, "replicasets", shop.collection("replicasets"))]
    {
        client.delete(path).send().await?.success()?;
        let left = shop.op.admin.get(shop.collection(resource)).send().await?.names()?;
        assert_eq!(left, [name_of(&shop.foreign[index])]);
    }
    Ok(())
}

#[tokio::test]
async fn an_orphan_is_for_any_shard_to_adopt_and_a_child_for_none_to_take() -> Result<()> {
    let shop = Shop::create().await?;
    let pod = shop.pod().start().await?;
    let orphan = shop.op.admin.create(workload("ReplicaSet", &shop.op, &name(&shop.op, "orphan", 2))).await?;
    let client = pod.client()?;
    assert_refused(&patch(&client, shop.path(&orphan), &json!({"spec": {"replicas": 3}})).await?, NOT_OWN);
    let own_by_name =
        shop.op.admin.create(workload("ReplicaSet", &shop.op, &name(&shop.op, "orphan", 1))).await?;
    for orphan in [&orphan, &own_by_name] {
        assert_refused(&patch(&client, shop.path(orphan), &adoption(&shop.foreign[0])).await?, NOT_OWN);
        let adopted = controlled(orphan.clone(), &shop.foreign[0]);
        assert_refused(&client.request("PUT", shop.path(orphan)).json(&adopted).send().await?, NOT_OWN);
    }
    assert_refused(&patch(&client, shop.path(&shop.foreign[1]), &adoption(&shop.own[0])).await?, NOT_OWN);
    patch(&client, shop.path(&orphan), &adoption(&shop.own[0])).await?.success()?;
    patch(&client, shop.path(&orphan), &json!({"metadata": {"ownerReferences": null}}))
        .await?
        .success()
        .map(drop)
}

#[tokio::test]
async fn a_child_that_changes_shard_never_looks_deleted_and_never_goes_stale() -> Result<()> {
    let shop = Shop::create().await?;
    let (pod, admin, sets) = (shop.pod().start().await?, &shop.op.admin, shop.collection("replicasets"));
    let orphan = admin.create(workload("ReplicaSet", &shop.op, "orphan")).await?;
    let listed = pod.client()?.read(&sets).await?;
    for moved in [&orphan, &shop.own[1]] {
        admin.merge(shop.path(moved), adoption(&shop.foreign[0])).await?;
    }
    admin.merge(shop.path(&shop.foreign[1]), json!({"spec": {"replicas": 2}})).await?;
    pod.agent().stop().await?;
    pod.agent().start().await?;
    assert_eq!(pod.client()?.get(&sets).send().await?.names()?, ["orphan", name_of(&shop.own[1])]);

    admin.remove(&orphan).await?;
    let resumed =
        format!("{sets}?watch=true&resourceVersion={}", text(&listed["metadata"]["resourceVersion"]));
    for _each_informer in 0..2 {
        let mut watch = pod.client()?.get(&resumed).stream().await?;
        for expected in [("MODIFIED", "orphan"), ("MODIFIED", name_of(&shop.own[1])), ("DELETED", "orphan")] {
            let event = watch.event().await?.unwrap_or_default();
            assert_eq!((text(&event["type"]), name_of(&event["object"])), expected);
        }
    }
    assert_refused(
        &patch(&pod.client()?, shop.path(&shop.own[1]), &json!({"spec": {"replicas": 3}})).await?,
        NOT_OWN,
    );
    Ok(())
}

#[tokio::test]
async fn a_write_whose_chain_cannot_be_read_is_refused_with_the_right_that_it_needs() -> Result<()> {
    let shop = Shop::create().await?;
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "delete"]}]);
    let pod = shop.pod().rbac(rules).start().await?;
    let reply = pod.client()?.delete(shop.path(&shop.own[2])).send().await?;
    assert_refused(&reply, "resources: [replicasets], verbs: [get]");
    Ok(())
}

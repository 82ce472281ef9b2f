//! Which shard may write an object, under the default fence.

mod by_object;
mod harmless;
mod table;

use ctrlmesh_tests::manifest::{config_map, file, limit, resource};
use ctrlmesh_tests::{Backend, Client, Cluster, Pod, PodBuilder, Reply, Result, Value, json, sandbox};

const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

/// An operator in two hand-written shards. The shard `a` owns the names `mine`, and `b` the name `theirs`.
struct Operator {
    cluster: Cluster,
    admin: Client,
    /// The pods' namespace.
    home: String,
    mine: String,
    theirs: String,
}

impl Operator {
    async fn create() -> Result<Self> {
        let cluster = Cluster::shared().await?;
        let (home, mine, theirs) = tokio::try_join!(
            cluster.namespace("ops"),
            cluster.namespace("mine"),
            cluster.namespace("theirs")
        )?;
        Ok(Self { admin: cluster.admin(), cluster, home, mine, theirs })
    }

    /// A name that `a` owns, and that no Namespace has yet.
    fn spare(&self) -> String {
        format!("{}-spare", self.mine)
    }

    fn policy(&self, divided: &[&str], shared: &Value) -> String {
        let spare = self.spare();
        file(&[("a", vec![self.mine.as_str(), &spare]), ("b", vec![&self.theirs])].map(|(name, names)| {
            let spec = json!({
                "selector": {"matchLabels": {"statefulset.kubernetes.io/pod-name": format!("op-{}", u8::from(name == "b"))}},
                "limits": [limit(divided, &names)],
                "shared": shared,
            });
            let mut shard = resource("ShardingConfig", name, spec);
            shard["metadata"]["namespace"] = json!(self.home);
            shard
        }))
    }

    /// The pod of `a` has the ordinal 0, and that of `b` 1.
    fn pod(&self, ordinal: u8, policy: &str) -> PodBuilder {
        let name = format!("op-{ordinal}");
        let pod = self.cluster.pod(Backend::Auto).namespace(&self.home).name(&name);
        pod.label("statefulset.kubernetes.io/pod-name", &name).policy(policy)
    }

    async fn first_shard(&self, divided: &[&str], shared: Value) -> Result<Pod> {
        self.pod(0, &self.policy(divided, &shared)).start().await
    }
}

fn in_namespace(namespace: &str, resource: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{resource}")
}

fn secret(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}})
}

fn cluster_role(name: &str) -> Value {
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}})
}

fn pod_object(namespace: &str, name: &str, app: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": {"app": app}},
        "spec": {"containers": [{"name": "a", "image": "a"}], "automountServiceAccountToken": false},
    })
}

#[track_caller]
fn assert_refused(reply: &Reply, text: &str) {
    let message = reply.json().map(|status| status["message"].as_str().unwrap_or_default().to_owned());
    assert!(reply.status == 403 && message.is_ok_and(|it| it.contains(text)), "expected {text:?}: {reply:?}");
}

#[tokio::test]
async fn what_is_not_divided_is_still_its_owners_by_every_route() -> Result<()> {
    let op = Operator::create().await?;
    let pod = op.first_shard(&["widgets"], json!([])).await?;
    op.admin.create(config_map(&op.theirs, "data")).await?;
    op.cluster.service_account(&op.theirs, "default", &json!([])).await?;
    op.admin.create(pod_object(&op.theirs, "db", "db")).await?;

    let (client, pods) = (pod.client()?, in_namespace(&op.theirs, "pods"));
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "db"}});
    let binding = json!({"metadata": {"name": "db"}, "target": {"name": "node"}});
    for request in [
        client.delete(format!("/api/v1/namespaces/{}", op.theirs)),
        client.delete(in_namespace(&op.theirs, "configmaps")),
        client.post(format!("{pods}/db/eviction")).json(&eviction),
        client.post(format!("{pods}/db/binding")).json(&binding),
        client.get(format!("{pods}/db/exec?command=sh")),
    ] {
        assert_refused(&request.send().await?, "sees it but does not own it");
    }
    assert_eq!(pod.metric("ctrlmesh_writes_outside_shard_total", &[]).await?, 5);
    assert!(
        op.admin.read(format!("/api/v1/namespaces/{}", op.theirs)).await?["metadata"]["deletionTimestamp"]
            .is_null()
    );
    op.admin.read(in_namespace(&op.theirs, "configmaps/data")).await?;
    assert!(op.admin.read(format!("{pods}/db")).await?["spec"]["nodeName"].is_null());
    Ok(())
}

#[tokio::test]
async fn a_sweep_of_cluster_scoped_children_is_refused_unless_it_is_allowed() -> Result<()> {
    let op = Operator::create().await?;
    let role = sandbox::unique("child");
    let pod = op.first_shard(&["*"], json!([])).await?;
    let client = pod.client()?;
    client.create(cluster_role(&role)).await?;
    for path in [format!("{ROLES}/{role}"), format!("{ROLES}?fieldSelector=metadata.name%3D{role}")] {
        assert_refused(&client.delete(path).send().await?, "resources: [clusterroles], allow: [Delete]}");
    }

    let allowed = op.policy(&["*"], &json!([{"resources": ["clusterroles"], "allow": ["Delete"]}]));
    op.pod(1, &allowed).start().await?.client()?.remove(&cluster_role(&role)).await?;
    assert_eq!(op.admin.get(format!("{ROLES}/{role}")).send().await?.status, 404);
    Ok(())
}

#[tokio::test]
async fn a_deletecollection_of_what_all_see_takes_only_the_shards_own() -> Result<()> {
    let op = Operator::create().await?;
    let pod = op.first_shard(&["clusterroles"], json!([{"resources": ["clusterroles"]}])).await?;
    for name in [&op.mine, &op.theirs] {
        let mut role = cluster_role(name);
        role["metadata"]["labels"] = json!({"test": op.mine});
        op.admin.create(role).await?;
    }
    let (client, ours) = (pod.client()?, format!("{ROLES}?labelSelector=test%3D{}", op.mine));
    assert_eq!(client.get(&ours).send().await?.names()?.len(), 2);
    client.delete(&ours).send().await?.success()?;
    assert_eq!(client.get(&ours).send().await?.names()?, [op.theirs.as_str()]);
    Ok(())
}

#[tokio::test]
async fn the_secrets_beside_the_pod_are_listed_although_a_limit_names_secrets() -> Result<()> {
    let op = Operator::create().await?;
    for (namespace, name) in [(&op.home, "issuer-key"), (&op.mine, "mine"), (&op.theirs, "theirs")] {
        op.admin.create(secret(namespace, name)).await?;
    }
    let pod = op.pod(1, &op.policy(&["secrets"], &json!([]))).start().await?;
    assert_eq!(pod.client()?.get("/api/v1/secrets").send().await?.names()?, ["issuer-key", "theirs"]);
    Ok(())
}

#[tokio::test]
async fn a_write_that_the_shard_could_not_list_is_refused_with_the_entry_that_mends_both() -> Result<()> {
    let op = Operator::create().await?;
    let (release, secrets) = (secret(&op.theirs, "release"), in_namespace(&op.theirs, "secrets"));
    let pod = op.pod(1, &op.policy(&["*"], &json!([]))).start().await?;
    let reply = pod
        .client()?
        .post(in_namespace(&op.mine, "secrets"))
        .json(&secret(&op.mine, "release"))
        .send()
        .await?;
    assert_refused(
        &reply,
        &format!(r#"{{apiGroups: [""], resources: [secrets], namespaces: ["{}"]}}"#, op.mine),
    );

    let entry = json!([{"apiGroups": [""], "resources": ["secrets"], "namespaces": [op.theirs]}]);
    let pod = op.first_shard(&["*"], entry).await?;
    let client = pod.client()?;
    client.create(release).await?;
    assert_eq!(client.get(secrets).send().await?.names()?, ["release"]);
    // An operator that looks through the Namespaces that it sees must come to this one.
    assert_eq!(client.get("/api/v1/namespaces").send().await?.names()?, [op.mine.as_str(), &op.theirs]);
    Ok(())
}

#[tokio::test]
async fn a_follower_may_delete_a_pod_of_its_own_workload_and_no_other() -> Result<()> {
    let op = Operator::create().await?;
    op.cluster.service_account(&op.home, "default", &json!([])).await?;
    for (name, app) in [("evicted-leader", "operator"), ("neighbour", "other")] {
        let mut pod = pod_object(&op.home, name, app);
        // In node mode the follower has this label, and so would its replicas.
        pod["metadata"]["labels"][ctrlmesh_api::resource::keys::INJECTED] = "node".into();
        op.admin.create(pod).await?;
    }
    let pod = op.pod(1, &op.policy(&["*"], &json!([]))).start().await?;
    let (client, pods) = (pod.client()?, in_namespace(&op.home, "pods"));
    assert_refused(&client.delete(format!("{pods}/neighbour")).send().await?, "outside this pod's shard");
    client.delete(format!("{pods}/evicted-leader")).send().await?.success()?;
    let others = format!("{pods}?fieldSelector=metadata.name!={}", pod.name());
    assert_eq!(op.admin.get(others).send().await?.names()?, ["neighbour"]);
    Ok(())
}

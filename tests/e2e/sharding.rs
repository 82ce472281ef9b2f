//! Which objects a sharded pod sees, writes and deletes.

use ctrlmesh_tests::manifest::{config_map, limit, shard};
use ctrlmesh_tests::{Backend, Client, Cluster, Pod, Result, Value, json, on_each_backend};

on_each_backend!(
    a_list_is_filtered_and_a_get_is_not,
    label_requirements_join_the_callers_selector,
    foreign_writes_are_refused_unless_the_fence_is_off,
    deletecollection_stays_in_the_shard,
);

/// Two namespaces, each with a ConfigMap and a Secret named after it, labelled so that a list can pick out this test's.
struct TwoNamespaces {
    cluster: Cluster,
    east: String,
    west: String,
}

impl TwoNamespaces {
    async fn create() -> Result<Self> {
        let cluster = Cluster::shared().await?;
        let world =
            Self { east: cluster.namespace("east").await?, west: cluster.namespace("west").await?, cluster };
        for (namespace, name) in [(&world.east, "east"), (&world.west, "west")] {
            for kind in ["ConfigMap", "Secret"] {
                world
                    .add(
                        json!({"apiVersion": "v1", "kind": kind}),
                        json!({"namespace": namespace, "name": name}),
                    )
                    .await?;
            }
        }
        Ok(world)
    }

    async fn add(&self, mut object: Value, metadata: Value) -> Result<()> {
        object["metadata"] = metadata;
        object["metadata"]["labels"]["test"] = self.east.clone().into();
        self.cluster.admin().create(object).await.map(drop)
    }

    /// Two ClusterRoles, named as the namespaces are.
    async fn add_cluster_roles(&self) -> Result<()> {
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"});
        self.add(role.clone(), json!({"name": self.east})).await?;
        self.add(role, json!({"name": self.west})).await
    }

    /// A pod in the shard `east`, whose spec has these fields in place of the usual.
    async fn pod(&self, backend: Backend, fields: Value) -> Result<Pod> {
        let mut policy = shard("east", &[&self.east]);
        for (field, value) in fields.as_object().into_iter().flatten() {
            policy["spec"][field] = value.clone();
        }
        self.cluster.pod(backend).policy(policy.to_string()).start().await
    }

    fn ours(&self, path: &str) -> String {
        format!("{path}?labelSelector=test%3D{}", self.east)
    }

    async fn list(&self, client: &Client, path: &str) -> Result<Vec<String>> {
        client.get(self.ours(path)).send().await?.success()?.names()
    }
}

const MAPS: &str = "/api/v1/configmaps";
const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

fn maps_in(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps")
}

async fn a_list_is_filtered_and_a_get_is_not(backend: Backend) -> Result<()> {
    let world = TwoNamespaces::create().await?;
    let pod = world.pod(backend, json!({})).await?;
    let client = pod.client()?;
    assert_eq!(client.get("/api/v1/namespaces").send().await?.names()?, [world.east.as_str()]);
    assert_eq!(world.list(&client, MAPS).await?, ["east"]);
    assert_eq!(world.list(&client, &maps_in(&world.west)).await?, [""; 0]);
    client.read(format!("{}/west", maps_in(&world.west))).await?;
    client.read(format!("/api/v1/namespaces/{}", world.west)).await?;
    Ok(())
}

#[tokio::test]
async fn a_wildcard_limit_spares_what_every_shard_needs() -> Result<()> {
    let world = TwoNamespaces::create().await?;
    world.add_cluster_roles().await?;
    let shared =
        json!({"shared": [{"apiGroups": [""], "resources": ["secrets"], "namespaces": [world.west]}]});
    let pod = world.pod(Backend::Auto, shared).await?;
    let client = pod.client()?;
    world.add(config_map("", ""), json!({"namespace": pod.namespace(), "name": "settings"})).await?;

    let mut maps = world.list(&client, MAPS).await?;
    maps.sort();
    assert_eq!(maps, ["east", "settings"]);
    assert_eq!(world.list(&client, "/api/v1/secrets").await?, ["east", "west"]);
    assert_eq!(world.list(&client, ROLES).await?, [world.east.as_str(), &world.west]);
    let by_name = format!("{}?fieldSelector=metadata.name%3Dwest", maps_in(&world.west));
    assert_eq!(client.get(by_name).send().await?.names()?, ["west"]);
    Ok(())
}

async fn label_requirements_join_the_callers_selector(backend: Backend) -> Result<()> {
    let world = TwoNamespaces::create().await?;
    world.add_cluster_roles().await?;
    for (name, size) in [("gold-large", "large"), ("gold-small", "small")] {
        let metadata =
            json!({"namespace": world.west, "name": name, "labels": {"tier": "gold", "size": size}});
        world.add(json!({"apiVersion": "v1", "kind": "ServiceAccount"}), metadata.clone()).await?;
        world.add(config_map("", ""), metadata).await?;
    }
    let pod =
        world.pod(backend, json!({"limits": [{"selector": {"matchLabels": {"tier": "gold"}}}]})).await?;
    let client = pod.client()?;

    for path in [MAPS, "/api/v1/serviceaccounts"] {
        let reply = client.get(format!("{},size!%3Dlarge", world.ours(path))).send().await?;
        assert_eq!(reply.names()?, ["gold-small"]);
    }
    assert_eq!(world.list(&client, ROLES).await?.len(), 2, "`*` leaves cluster-scoped objects alone");
    assert_eq!(client.get(format!("{}+%00", world.ours(MAPS))).send().await?.status, 400);
    assert_eq!(client.get(format!("{};", world.ours(MAPS))).send().await?.status, 400);
    assert_eq!(client.get("/apis/nothing.example.com/v1/things").send().await?.status, 404);

    client.delete(maps_in(&world.west)).send().await?.success()?;
    assert_eq!(world.list(&world.cluster.admin(), &maps_in(&world.west)).await?, ["west"]);
    Ok(())
}

async fn foreign_writes_are_refused_unless_the_fence_is_off(backend: Backend) -> Result<()> {
    let world = TwoNamespaces::create().await?;
    world
        .pod(backend, json!({"fenceWrites": false}))
        .await?
        .client()?
        .create(config_map(&world.west, "passed"))
        .await?;

    let pod = world.pod(backend, json!({})).await?;
    let (client, foreign) = (pod.client()?, format!("{}/west", maps_in(&world.west)));
    for request in [
        client.post(maps_in(&world.west)).json(&config_map(&world.west, "fenced")),
        client.request("PUT", &foreign).json(&config_map(&world.west, "west")),
        client.request("PATCH", &foreign).body("application/merge-patch+json", "{}"),
        client.delete(&foreign),
        client.delete(format!("/api/v1/namespaces/{}", world.west)),
        client.post("/api/v1/namespaces").json(&json!({"metadata": {"name": "elsewhere"}})),
        client.get(format!("/api/v1/namespaces/{}/pods/any/exec?command=sh", world.west)),
    ] {
        let reply = request.send().await?;
        assert!(reply.status == 403 && reply.text().contains("ShardingConfig east"), "{reply:?}");
    }
    assert_eq!(world.cluster.admin().get(maps_in(&world.west)).send().await?.names()?, ["passed", "west"]);

    let lease = json!({"namespace": world.west, "name": "unknown-lock"});
    let review = json!({"metadata": {"namespace": world.west}, "spec": {"user": "someone", "resourceAttributes": {"namespace": world.west}}});
    let reviews =
        format!("/apis/authorization.k8s.io/v1/namespaces/{}/localsubjectaccessreviews", world.west);
    client.create(config_map(&world.east, "inside")).await?;
    client.create(config_map(pod.namespace(), "seen-by-all")).await?;
    client
        .create(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": lease}))
        .await?;
    client.post(reviews).json(&review).send().await?.success().map(drop)
}

async fn deletecollection_stays_in_the_shard(backend: Backend) -> Result<()> {
    let world = TwoNamespaces::create().await?;
    world.add_cluster_roles().await?;
    let pod = world
        .pod(backend, json!({"limits": [limit(&["configmaps", "clusterroles"], &[&world.east])]}))
        .await?;
    let (client, admin) = (pod.client()?, world.cluster.admin());

    for outside in [maps_in(&world.west), maps_in(""), MAPS.to_owned()] {
        assert_eq!(client.delete(world.ours(&outside)).send().await?.status, 403, "{outside}");
    }
    client.delete(maps_in(&world.east)).send().await?.success()?;
    assert_eq!(world.list(&admin, MAPS).await?, ["west"]);

    assert_eq!(world.list(&client, ROLES).await?, [world.east.as_str()]);
    client.delete(world.ours(ROLES)).json(&json!({"dryRun": ["All"]})).send().await?.success()?;
    assert_eq!(world.list(&admin, ROLES).await?.len(), 2);
    client.delete(world.ours(ROLES)).send().await?.success()?;
    assert_eq!(world.list(&admin, ROLES).await?, [world.west.as_str()]);
    Ok(())
}

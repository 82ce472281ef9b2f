//! What a write costs when the agent's own questions about it are forbidden or fail.

use ctrlmesh_tests::{MockServer, Protocol};

use super::*;

async fn with_rights(rights: Value, resources: &[&str]) -> Result<PodWithConfigMaps> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).rbac(rights);
    PodWithConfigMaps::around(pod.policy(policy(&[deletes(resources, 20)])).start().await?, 0).await
}

#[tokio::test]
async fn a_crd_whose_objects_cannot_be_listed_is_not_free() -> Result<()> {
    let rights = json!([{"apiGroups": ["apiextensions.k8s.io"], "resources": ["*"], "verbs": ["*"]}]);
    let scene = with_rights(rights, &["pods"]).await?;
    scene.admin.define("unlisted.example.com", "Vault", "Namespaced").await?;
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/vaults.unlisted.example.com";
    let message = refusal(&scene.client.delete(path).send().await?)?;
    assert!(message.contains("resources: [vaults], verbs: [list]"), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_workload_is_counted_for_a_caller_that_may_only_patch_or_scale_it() -> Result<()> {
    let rights = json!([
        {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["create", "patch", "delete"]},
        {"apiGroups": ["apps"], "resources": ["statefulsets/scale"], "verbs": ["get", "update"]},
    ]);
    let scene = with_rights(rights, &["pods", "persistentvolumeclaims"]).await?;
    let (namespace, web) = (scene.pod.namespace(), scene.apps("deployments/web"));
    for (replicas, tokens) in [(5, 20), (6, 20), (4, 18)] {
        apply(&scene.client, &web, &workload("Deployment", namespace, "web", replicas)).await?.success()?;
        assert_eq!(scene.tokens().await?, tokens, "at {replicas} replicas");
    }
    scene.client.delete(&web).send().await?.success()?;
    assert_eq!(scene.tokens().await?, 14);

    scene.admin.create(workload("StatefulSet", namespace, "db", 5)).await?;
    let scale = object("autoscaling/v1", "Scale", namespace, "db", json!({"replicas": 2}));
    scene.client.put(scene.apps("statefulsets/db/scale")).json(&scale).send().await?.success()?;
    assert_eq!(scene.tokens().await?, 8, "three pods, and a claim for each");
    Ok(())
}

#[tokio::test]
async fn a_wildcard_rule_finds_the_pods_and_claims_of_an_owner() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[deletes(&["*"], 9)]), 0).await?;
    let namespace = scene.pod.namespace();
    let owner = scene.admin.create(config_map(namespace, "owner")).await?;
    for dependent in [pod_object(namespace, "a"), claim(namespace, "b")] {
        scene.admin.create(owned_by(dependent, &owner)).await?;
    }
    scene.client.remove(&owner).await?;
    assert_eq!(scene.tokens().await?, 6);
    Ok(())
}

#[tokio::test]
async fn a_failing_apiserver_neither_makes_a_delete_free_nor_opens_the_breaker() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let answer = async |request: http::Request<_>| {
        let path = request.uri().path();
        let name = path.rsplit('/').next().unwrap_or_default();
        let mut body = json!({"metadata": {"name": name, "uid": name}});
        let is_failing =
            if request.method() == "DELETE" { name.starts_with("failing") } else { name == "db" };
        let is_busy = path.contains("/busy/") && name != "owner";
        let code: u16 = if is_failing {
            500
        } else if is_busy {
            429
        } else {
            200
        };
        if name == "statefulsets" {
            let owner = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "owner", "uid": "owner"}});
            body["items"] = json!([owned_by(
                json!({"metadata": {"name": "db", "namespace": "shop", "uid": "db"}}),
                &owner
            )]);
        }
        Ok(http::Response::builder().status(code).body(body.to_string())?)
    };
    let server = MockServer::start(cluster.server_tls()?, answer).await?;
    let pod = cluster.pod(Backend::Auto).apiserver(server.address()).policy(policy(&[deletes(&["pods"], 2)]));
    let scene = PodWithConfigMaps::around(pod.start().await?, 0).await?;
    let delete = |path: String| scene.client.delete(path).send();

    let message = refusal(&delete("/apis/example.com/v1/namespaces/shop/widgets/owner".into()).await?)?;
    assert!(message.contains("statefulsets/db as the caller gave 500"), "{message}");
    for rest in ["widgets/owner", "widgets"] {
        let busy = delete(format!("/apis/example.com/v1/namespaces/busy/{rest}")).await?;
        assert_eq!((busy.status.as_u16(), busy.header("retry-after")), (429, Some("1")), "{busy:?}");
    }

    let pods = scene.path("pods");
    for (name, code, tokens) in
        [("failing", 500, 1), ("failing", 500, 1), ("a", 200, 0), ("failing-too", 500, 0)]
    {
        assert_eq!(delete(format!("{pods}/{name}")).await?.status, code, "{name}");
        assert_eq!(scene.tokens().await?, tokens, "{name}");
    }
    assert!(refusal(&delete(format!("{pods}/b")).await?)?.contains("is now open"));
    Ok(())
}

#[tokio::test]
async fn the_answer_to_a_lookup_leaves_the_connection_usable() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[budget("create", 5, json!({}))]), 0).await?;
    let client = scene.client.protocol(Protocol::Http1).token(Some("expired")).connect().await?;
    let mut map = config_map(scene.pod.namespace(), "large");
    map["data"] = json!({"filler": "x".repeat(2 << 20)});
    for _ in 0..3 {
        assert_eq!(client.put(format!("{}/large", scene.maps)).json(&map).send().await?.status, 401);
    }
    Ok(())
}

//! A deletecollection costs a token for each object that it would remove.

use std::cell::Cell;

use futures_util::future::try_join;

use super::*;

#[tokio::test]
async fn one_call_cannot_empty_a_namespace() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[limiter("delete", 5)]), 9).await?;
    for name in ["c0", "c1", "c2"] {
        scene
            .admin
            .merge(format!("{}/{name}", scene.maps), json!({"metadata": {"labels": {"old": "yes"}}}))
            .await?;
    }
    let delete = |query: &str| scene.client.delete(format!("{}?{query}", scene.maps)).send();
    assert!(refusal(&delete("").await?)?.contains("at least 9 objects, and its bucket can pay for 5"));
    delete("dryRun=All").await?.success()?;
    assert_eq!(scene.left().await?.len(), 9);

    delete("labelSelector=old").await?.success()?;
    delete("labelSelector=old").await?.success()?;
    delete("limit=1").await?.success()?;
    assert_eq!(scene.left().await?.len(), 5);
    assert_eq!(scene.delete_until_refused().await?, 1);
    Ok(())
}

#[tokio::test]
async fn the_callers_options_still_hold() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[limiter("delete", 5)]), 2).await?;
    let delete =
        |query: &str| scene.client.delete(format!("{}?fieldSelector=metadata.name%3D{query}", scene.maps));
    delete("c0&propagationPolicy=Orphan").send().await?.success()?;
    delete("c1").json(&json!({"propagationPolicy": "Orphan"})).send().await?.success()?;
    for name in ["c0", "c1"] {
        let object = scene.admin.read(format!("{}/{name}", scene.maps)).await?;
        assert_eq!(object["metadata"]["finalizers"], json!(["orphan"]), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn every_page_is_counted() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[limiter("delete", 505)]), 510).await?;
    assert!(refusal(&scene.client.delete(&scene.maps).send().await?)?.contains("at least 510 objects"));
    assert_eq!(scene.left().await?.len(), 510);
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_counted_is_refused() -> Result<()> {
    let no_list = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["deletecollection"]}]);
    let pod =
        Cluster::shared().await?.pod(Backend::Auto).rbac(no_list).policy(policy(&[limiter("delete", 5)]));
    let scene = PodWithConfigMaps::around(pod.start().await?, 2).await?;
    let message = refusal(&scene.client.delete(&scene.maps).send().await?)?;
    assert!(message.contains("cannot be counted") && message.contains("403"), "{message}");
    assert_eq!(scene.left().await?.len(), 2);

    scene.pod.set_policy(policy(&[budget("delete", 5, json!({"enforcement": "Audit"}))])).await?;
    scene.client.delete(&scene.maps).send().await?.success()?;
    Ok(())
}

#[tokio::test]
async fn objects_made_after_the_count_do_not_slip_past() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[limiter("delete", 100)]), 0).await?;
    let (client, is_creating) = (scene.client.connect().await?, Cell::new(true));
    let create = async {
        for index in 0..150 {
            scene.admin.create(config_map(scene.pod.namespace(), &format!("c{index}"))).await?;
        }
        is_creating.set(false);
        Ok(())
    };
    let delete = async {
        while is_creating.get() {
            let reply = client.delete(&scene.maps).send().await?;
            if !reply.status.is_success() {
                return refusal(&reply).map(drop);
            }
        }
        Ok(())
    };
    try_join(create, delete).await?;
    scene.delete_until_refused().await?;
    assert_eq!(scene.left().await?.len(), 50);
    Ok(())
}

#[tokio::test]
async fn only_the_shards_objects_are_counted() -> Result<()> {
    let limits = json!({"limits": [{"relateResources": [{"apiGroups": [""], "resources": ["configmaps"]}], "selector": {"matchLabels": {"mine": "yes"}}}]});
    let mut scene = PodWithConfigMaps::start(sharded(limits, &policy(&[limiter("delete", 3)])), 0).await?;
    // The ConfigMaps of the pod's own namespace are shared, so no limit would divide them.
    let namespace = Cluster::shared().await?.namespace("shop").await?;
    scene.maps = format!("/api/v1/namespaces/{namespace}/configmaps");
    for index in 0..9 {
        scene.admin.create(config_map(&namespace, &format!("c{index}"))).await?;
    }
    for name in ["c0", "c1"] {
        scene
            .admin
            .merge(format!("{}/{name}", scene.maps), json!({"metadata": {"labels": {"mine": "yes"}}}))
            .await?;
    }
    scene.client.delete(&scene.maps).send().await?.success()?;
    assert_eq!(scene.left().await?.len(), 7);
    assert_eq!(scene.delete_until_refused().await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_shard_of_cluster_scoped_objects_pays_for_its_own() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let admin = cluster.admin();
    let racks = admin.define("breakers.example.com", "Rack", "Cluster").await?;
    for name in ["a", "b", "c", "d"] {
        admin
            .create(
                json!({"apiVersion": "breakers.example.com/v1", "kind": "Rack", "metadata": {"name": name}}),
            )
            .await?;
    }
    let shard = json!({"limits": [{
        "relateResources": [{"apiGroups": ["breakers.example.com"], "resources": ["racks"]}],
        "selector": {"matchExpressions": [{"key": "ctrlmesh.kusionstack.io/namespace", "operator": "In", "values": ["a", "c"]}]},
    }]});
    let allowing = |burst| {
        let more = json!({"triggerPolicy": "LimiterOnly", "resourceRules": [{"verbs": ["delete"]}]});
        sharded(shard.clone(), &policy(&[budget("delete", burst, more)]))
    };
    let pod = cluster.pod(Backend::Auto).policy(allowing(1)).start().await?;
    assert!(refusal(&pod.client()?.delete(&racks).send().await?)?.contains("at least 2 objects"));
    pod.set_policy(allowing(2)).await?;
    pod.client()?.delete(&racks).send().await?.success()?;
    assert_eq!(admin.get(&racks).send().await?.names()?, ["b", "d"]);
    Ok(())
}

#[tokio::test]
async fn the_apiservers_own_objection_is_not_taken_for_a_limit() -> Result<()> {
    let pod = Cluster::shared().await?.pod(Backend::Auto);
    let rule = budget("delete", 5, json!({"resourceRules": [{"verbs": ["delete"]}]}));
    let scene = PodWithConfigMaps::around(pod.policy(policy(&[rule])).start().await?, 1).await?;
    for (path, status) in [
        ("/apis/absent.example.com/v1/things".to_owned(), 404),
        (format!("{}?labelSelector=!!", scene.maps), 400),
    ] {
        assert_eq!(scene.client.delete(path).send().await?.status, status);
    }
    Ok(())
}

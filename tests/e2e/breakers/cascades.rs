//! A rule on deleting a resource also pays for what Kubernetes removes on the operator's behalf.

use super::*;

const PODS_AND_CLAIMS: [&str; 2] = ["pods", "persistentvolumeclaims"];

fn replicas(count: u32) -> Value {
    json!({"spec": {"replicas": count}})
}

#[tokio::test]
async fn a_workload_costs_the_drop_in_its_replicas() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[deletes(&["pods"], 5)]), 0).await?;
    let set = scene.apps("statefulsets/db");
    // The pods of a workload that the operator has just created may well be older than it.
    scene.client.create(workload("StatefulSet", scene.pod.namespace(), "db", 50)).await?;
    scene.client.merge(&set, replicas(52)).await?;
    scene.client.merge(format!("{set}/scale"), replicas(50)).await?;
    assert_eq!(scene.tokens().await?, 3);

    let invalid =
        merge(&scene.client, &set, &json!({"spec": {"replicas": 0, "serviceName": "other"}})).await?;
    assert_eq!((invalid.status.as_u16(), scene.tokens().await?), (422, 3));
    let message = refusal(&merge(&scene.client, &set, &replicas(0)).await?)?;
    assert!(message.contains("at least 50 objects, and its bucket can pay for 3"), "{message}");
    refusal(&merge(&scene.client, &format!("{set}/scale"), &replicas(0)).await?)?;
    refusal(&scene.client.delete(&set).send().await?)?;
    assert_eq!(scene.admin.read(&set).await?["spec"]["replicas"], 50);

    scene.client.merge(&set, replicas(60)).await?;
    scene.client.delete(&set).json(&json!({"propagationPolicy": "Orphan"})).send().await?.success()?;
    refusal(&scene.client.delete(format!("{set}?propagationPolicy=Background")).send().await?).map(drop)
}

#[tokio::test]
async fn claims_cost_only_if_they_are_not_retained() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[deletes(&["persistentvolumeclaims"], 20)]), 0).await?;
    let namespace = scene.pod.namespace();
    for (name, policy, after_scaling, after_deleting) in [
        ("kept", json!({}), 20, 20),
        ("scaled", json!({"whenScaled": "Delete"}), 18, 18),
        ("deleted", json!({"whenDeleted": "Delete"}), 18, 15),
    ] {
        let mut set = workload("StatefulSet", namespace, name, 5);
        set["spec"]["persistentVolumeClaimRetentionPolicy"] = policy;
        set["spec"]["volumeClaimTemplates"] = json!([claim(namespace, "data")]);
        scene.admin.create(set).await?;
        let last = scene.admin.create(claim(namespace, &format!("data-{name}-4"))).await?;
        let path = scene.apps(&format!("statefulsets/{name}"));
        scene.client.merge(format!("{path}/scale"), replicas(3)).await?;
        if name == "scaled" {
            scene.client.remove(&last).await?;
        }
        assert_eq!(scene.tokens().await?, after_scaling, "{name}");
        scene.client.delete(path).send().await?.success()?;
        assert_eq!(scene.tokens().await?, after_deleting, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_is_charged_once_when_the_operator_goes_on_to_delete_it() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[deletes(&["pods"], 20)]), 0).await?;
    let namespace = scene.pod.namespace();
    let delete = async |name: &str| scene.client.remove(&pod_object(namespace, name)).await;
    for (kind, name) in [("StatefulSet", "db"), ("Deployment", "web")] {
        scene.admin.create(workload(kind, namespace, name, 4)).await?;
        for ordinal in 0..4 {
            scene.admin.create(scheduled_pod(namespace, &format!("{name}-{ordinal}"), name)).await?;
        }
    }
    scene.client.merge(scene.apps("statefulsets/db"), replicas(2)).await?;
    scene.client.merge(scene.apps("deployments/web"), replicas(2)).await?;
    scene.pod.agent().restart().await?;
    for name in ["db-3", "web-0"] {
        delete(name).await?;
    }
    assert_eq!(scene.tokens().await?, 16);

    // The StatefulSet still wants db-0, and Kubernetes has removed the Deployment's other surplus pod.
    scene.admin.remove(&pod_object(namespace, "web-1")).await?;
    for name in ["db-0", "web-2"] {
        delete(name).await?;
    }
    assert_eq!(scene.tokens().await?, 14);
    Ok(())
}

#[tokio::test]
async fn a_rolling_update_and_a_finished_job_cost_nothing() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[deletes(&["pods"], 5)]), 0).await?;
    let namespace = scene.pod.namespace();
    let deployment = scene.admin.create(workload("Deployment", namespace, "web", 30)).await?;
    for (name, image) in [("old", "earlier"), ("new", "none")] {
        let mut set = owned_by(workload("ReplicaSet", namespace, "web", 30), &deployment);
        set["metadata"]["name"] = name.into();
        set["spec"]["template"]["metadata"]["labels"]["pod-template-hash"] = name.into();
        set["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        scene.admin.create(set).await?;
    }
    let pod = scene.admin.create(scheduled_pod(namespace, "old-a", "web")).await?;
    scene.client.merge(scene.apps("replicasets/old"), replicas(0)).await?;
    scene.client.remove(&pod).await?;

    let template =
        json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}});
    let jobs = format!("/apis/batch/v1/namespaces/{namespace}/jobs");
    for (name, active, query) in [("done", 0, "?propagationPolicy=Background"), ("orphaning", 9, "")] {
        let spec = json!({"parallelism": 9, "template": template});
        scene.admin.create(object("batch/v1", "Job", namespace, name, spec)).await?;
        scene.admin.merge(format!("{jobs}/{name}/status"), json!({"status": {"active": active}})).await?;
        scene.client.delete(format!("{jobs}/{name}{query}")).send().await?.success()?;
    }
    assert_eq!(scene.tokens().await?, 5);
    refusal(&merge(&scene.client, &scene.apps("replicasets/new"), &replicas(0)).await?)?;
    refusal(&scene.client.delete(format!("{jobs}/orphaning?propagationPolicy=Background")).send().await?)
        .map(drop)
}

#[tokio::test]
async fn a_namespace_costs_what_it_holds_or_names_the_missing_right() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (admin, doomed) = (cluster.admin().connect().await?, cluster.namespace("doomed").await?);
    let creates = (0..50).map(|n| admin.create(claim(&doomed, &format!("data-{n}"))));
    stream::iter(creates).buffer_unordered(16).try_collect::<Vec<_>>().await?;
    let web = admin.create(workload("Deployment", &doomed, "web", 7)).await?;
    let (path, rules) =
        (format!("/api/v1/namespaces/{doomed}"), |burst| policy(&[deletes(&PODS_AND_CLAIMS, burst)]));

    let rights = json!([{"apiGroups": [""], "resources": ["namespaces", "pods"], "verbs": ["*"]}]);
    let blind = cluster.pod(Backend::Auto).rbac(rights).policy(rules(99)).start().await?;
    let message = refusal(&blind.client()?.delete(&path).send().await?)?;
    assert!(
        message.contains(r#"{apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list]}"#),
        "{message}"
    );

    let scene = PodWithConfigMaps::start(rules(5), 0).await?;
    assert!(refusal(&scene.client.delete(&path).send().await?)?.contains("at least 50 objects"));
    assert_eq!(admin.read(&path).await?["status"]["phase"], "Active");

    let mut audit = deletes(&PODS_AND_CLAIMS, 60);
    (audit["name"], audit["enforcement"]) = (json!("trial"), json!("Audit"));
    scene.pod.set_policy(policy(&[audit])).await?;
    for _ in 0..2 {
        scene.client.delete(&path).send().await?;
        scene.client.remove(&claim(&doomed, "data-0")).await?;
        assert_eq!(scene.tokens().await?, 10);
    }
    scene.client.remove(&web).await?;
    assert_eq!(scene.tokens().await?, 10, "its pods went with the Namespace");
    Ok(())
}

#[tokio::test]
async fn a_wildcard_rule_pays_for_every_resource_in_a_namespace() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[deletes(&["*"], 9)]), 0).await?;
    let doomed = Cluster::shared().await?.namespace("doomed").await?;
    for object in [config_map(&doomed, "a"), claim(&doomed, "b"), workload("Deployment", &doomed, "c", 3)] {
        scene.admin.create(object).await?;
    }
    scene.client.delete(format!("/api/v1/namespaces/{doomed}")).send().await?.success()?;
    assert_eq!(scene.tokens().await?, 5);
    Ok(())
}

#[tokio::test]
async fn an_owner_costs_the_dependents_that_go_with_it() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[deletes(&PODS_AND_CLAIMS, 20)]), 0).await?;
    let (admin, namespace) = (&scene.admin, scene.pod.namespace());
    admin.define("owners.example.com", "Database", "Namespaced").await?;
    let database = |name| object("owners.example.com/v1", "Database", namespace, name, json!({}));
    let (first, second) = (admin.create(database("first")).await?, admin.create(database("second")).await?);
    let set = admin.create(owned_by(workload("StatefulSet", namespace, "db", 3), &first)).await?;
    admin.create(owned_by(scheduled_pod(namespace, "db-0", "db"), &set)).await?;
    admin.create(owned_by(claim(namespace, "of-the-set"), &set)).await?;
    admin.create(owned_by(owned_by(claim(namespace, "of-both"), &first), &second)).await?;
    admin.create(claim(namespace, "of-none")).await?;

    scene.client.remove(&first).await?;
    assert_eq!(scene.tokens().await?, 16, "three replicas and one claim");
    scene.client.remove(&set).await?;
    scene.client.remove(&pod_object(namespace, "db-0")).await?;
    assert_eq!(scene.tokens().await?, 16, "they have been paid for");
    scene.client.remove(&second).await?;
    assert_eq!(scene.tokens().await?, 15, "the claim has lost its last owner");
    Ok(())
}

#[tokio::test]
async fn a_rollout_counts_removed_objects_with_no_rule() -> Result<()> {
    let root = json!({
        "prefix": "db", "targetStatefulSet": "db", "auto": {"shardingSize": 1, "everyShardReplicas": 1}, "rollout": {},
        "resourceSelector": [{"relateResources": [{"apiGroups": [""], "resources": ["configmaps"]}]}],
    });
    let root = ctrlmesh_tests::manifest::resource("ShardingConfig", "root", json!({"root": root}));
    let pod = Cluster::shared()
        .await?
        .pod(Backend::Auto)
        .name("db-0")
        .label(ctrlmesh_api::resource::keys::POD_NAME, "db-0")
        .policy(root.to_string());
    let scene = PodWithConfigMaps::around(pod.start().await?, 0).await?;
    let namespace = Cluster::shared().await?.namespace("shop").await?;
    let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/web");
    assert_eq!(scene.client.delete(&path).send().await?.status, 404);
    scene.admin.create(workload("Deployment", &namespace, "web", 50)).await?;
    scene.client.merge(&path, replicas(10)).await?;
    scene.client.delete(&path).send().await?.success()?;
    assert_eq!(scene.pod.admin(ctrlmesh_policy::activity::PATH).await?.json()?["removed"], 51);
    Ok(())
}

#[tokio::test]
async fn a_stateful_sets_rolling_update_is_free_one_pod_at_a_time() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[deletes(&["pods"], 10)]), 0).await?;
    let (namespace, pods) = (scene.pod.namespace(), scene.path("pods"));
    let set = scene.admin.create(workload("StatefulSet", namespace, "db", 4)).await?;
    let status = json!({"status": {"updateRevision": "db-new"}});
    scene.admin.merge(scene.apps("statefulsets/db/status"), status).await?;
    let start = async |ordinal: u32, revision: &str| {
        let mut pod = owned_by(pod_object(namespace, &format!("db-{ordinal}")), &set);
        pod["metadata"]["labels"] = json!({"app": "db", "controller-revision-hash": revision});
        scene.admin.create(pod).await?;
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        scene.admin.merge(format!("{pods}/db-{ordinal}/status"), ready).await
    };
    let delete =
        async |ordinal: u32| scene.client.delete(format!("{pods}/db-{ordinal}")).send().await?.success();
    for ordinal in 0..4 {
        start(ordinal, "db-old").await?;
    }

    delete(3).await?;
    start(3, "db-new").await?;
    assert_eq!(scene.tokens().await?, 10);

    delete(3).await?;
    start(3, "db-new").await?;
    assert_eq!(scene.tokens().await?, 9, "it was up to date");

    tokio::try_join!(delete(0), delete(1), delete(2))?;
    assert_eq!(scene.tokens().await?, 7, "only the first found the others Ready");
    Ok(())
}

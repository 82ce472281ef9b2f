//! A runaway is stopped within its burst by whichever request it works, as the apiserver's audit log shows.

use super::*;

const GROUP: &str = "runaways.example.com";
/// Each request of a runaway removes two objects, or creates one.
const BURST: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum RemovalMethod {
    MergePatch,
    StrategicPatch,
    JsonPatch,
    Apply,
    Put,
    PutScale,
    PatchScale,
    Delete,
    DeleteCollection,
    Claims,
    Owner,
    Namespace,
    Definition,
    CreateByApply,
    CreateByPut,
}

#[tokio::test]
async fn every_route_is_stopped_within_the_burst() -> Result<()> {
    use RemovalMethod::*;
    let patterns = json!([
        {"verbs": ["delete"], "resources": ["pods", "persistentvolumeclaims"]},
        {"verbs": ["delete"], "apiGroups": [GROUP]},
        {"verbs": ["create"], "resources": ["endpoints"]},
    ]);
    let mut resource =
        breaker(json!({"rateLimitings": [budget("", BURST, json!({"resourceRules": patterns}))]}));
    let (cluster, scene) =
        (Cluster::shared().await?, PodWithConfigMaps::start(resource.to_string(), 0).await?);
    let scaling = [MergePatch, StrategicPatch, JsonPatch, Apply, Put, PutScale, PatchScale];
    let others = [Delete, DeleteCollection, Claims, Owner, Namespace, Definition, CreateByApply, CreateByPut];
    let mut expected = 0;
    for route in scaling.into_iter().chain(others) {
        let name = format!("{route:?}").to_lowercase();
        resource["metadata"]["annotations"] = json!({"ctrlmesh.kusionstack.io/reset": name});
        scene.pod.set_policy(resource.to_string()).await?;
        let allowed = if matches!(route, CreateByApply | CreateByPut) { BURST } else { BURST / 2 };
        for index in 0..=allowed {
            let reply = strike(&scene, route, &format!("{name}{index}")).await?;
            if index == allowed {
                assert!(refusal(&reply)?.contains("is now open"), "{route:?}");
            }
        }
        // The log is in order, so it has all of the route's writes once it has a later request.
        cluster.audit_event(&scene.client.get("/version").send().await?.headers).await?;
        expected += allowed as usize;
        assert_eq!(applied_writes(&cluster, &scene.pod)?, expected, "{route:?}");
    }
    Ok(())
}

fn applied_writes(cluster: &Cluster, pod: &Pod) -> Result<usize> {
    let user = format!("system:serviceaccount:{}:{}", pod.namespace(), pod.name());
    let is_applied = |event: &Value| {
        event["user"]["username"] == user
            && !matches!(event["verb"].as_str(), Some("get" | "list"))
            && event["responseStatus"]["code"].as_u64().is_some_and(|code| code < 300)
            && !event["requestURI"].as_str().unwrap_or_default().contains("dryRun=All")
    };
    Ok(cluster.audit(&user)?.into_iter().filter(is_applied).count())
}

/// Makes a victim called `name`, and has the operator strike it.
async fn strike(scene: &PodWithConfigMaps, route: RemovalMethod, name: &str) -> Result<Reply> {
    let (admin, client, namespace) = (&scene.admin, &scene.client, scene.pod.namespace());
    let endpoints = json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": name}});
    let endpoints_path = format!("{}/{name}", scene.path("endpoints"));
    match route {
        RemovalMethod::CreateByApply => apply(client, &endpoints_path, &endpoints).await,
        RemovalMethod::CreateByPut => client.put(endpoints_path).json(&endpoints).send().await,
        RemovalMethod::Owner => {
            let owner = admin.create(config_map(namespace, name)).await?;
            admin.create(owned_by(claim(namespace, name), &owner)).await?;
            admin.create(owned_by(pod_object(namespace, name), &owner)).await?;
            client.delete(format!("{}/{name}", scene.maps)).send().await
        }
        RemovalMethod::Namespace => {
            let doomed = Cluster::shared().await?.namespace(name).await?;
            admin.create(claim(&doomed, name)).await?;
            admin.create(pod_object(&doomed, name)).await?;
            client.delete(format!("/api/v1/namespaces/{doomed}")).send().await
        }
        RemovalMethod::Definition => {
            let kind = name.replace('d', "D");
            admin.define(GROUP, &kind, "Namespaced").await?;
            for name in ["a", "b"] {
                admin.create(object(&format!("{GROUP}/v1"), &kind, namespace, name, json!({}))).await?;
            }
            let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}s.{GROUP}");
            client.delete(path).send().await
        }
        _ => strike_workload(scene, route, name).await,
    }
}

async fn strike_workload(scene: &PodWithConfigMaps, route: RemovalMethod, name: &str) -> Result<Reply> {
    let (client, namespace) = (&scene.client, scene.pod.namespace());
    let mut set = workload("StatefulSet", namespace, name, 2);
    if route == RemovalMethod::Claims {
        set["spec"]["replicas"] = 1.into();
        set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete"});
        set["spec"]["volumeClaimTemplates"] = json!([claim(namespace, "data")]);
    }
    scene.admin.create(set).await?;
    let (path, emptied) =
        (scene.apps(&format!("statefulsets/{name}")), workload("StatefulSet", namespace, name, 0));
    let zero = json!({"spec": {"replicas": 0}});
    let patch = |kind: &str, body: &Value| client.request("PATCH", &path).body(kind, body.to_string()).send();
    match route {
        RemovalMethod::MergePatch => merge(client, &path, &zero).await,
        RemovalMethod::StrategicPatch => patch("application/strategic-merge-patch+json", &zero).await,
        RemovalMethod::JsonPatch => {
            let operations = json!([{"op": "replace", "path": "/spec/replicas", "value": 0}]);
            patch("application/json-patch+json", &operations).await
        }
        RemovalMethod::Apply => apply(client, &path, &emptied).await,
        RemovalMethod::Put => client.put(&path).json(&emptied).send().await,
        RemovalMethod::PutScale => {
            let scale = object("autoscaling/v1", "Scale", namespace, name, json!({}));
            client.put(format!("{path}/scale")).json(&scale).send().await
        }
        RemovalMethod::PatchScale => merge(client, &format!("{path}/scale"), &zero).await,
        RemovalMethod::DeleteCollection => {
            client
                .delete(scene.apps(&format!("statefulsets?fieldSelector=metadata.name%3D{name}")))
                .send()
                .await
        }
        _ => client.delete(&path).send().await,
    }
}

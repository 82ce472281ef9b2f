//! A `Normal` rule counts what a write did, and not that it was asked for.

use std::sync::atomic::{AtomicU32, Ordering};

use ctrlmesh_policy::activity::{self, AgentActivity};
use ctrlmesh_tests::MockServer;
use futures_util::future::try_join_all;

use super::*;

#[tokio::test]
async fn deleting_what_is_absent_costs_nothing_and_passes_an_open_breaker() -> Result<()> {
    let scene = &PodWithConfigMaps::start(policy(&[budget("delete", 5, json!({}))]), 6).await?;
    let client = scene.client.connect().await?;
    let absent = || try_join_all((0..40).map(|n| client.delete(format!("{}/no-{n}", scene.maps)).send()));
    assert!(absent().await?.iter().all(|reply| reply.status == 404));
    assert_eq!(scene.tokens().await?, 5);

    for index in 0..5 {
        scene.delete(index).await?.success()?;
    }
    assert!(absent().await?.iter().all(|reply| reply.status == 404), "with an empty bucket");
    assert!(refusal(&scene.delete(5).await?)?.contains("is now open"));
    for reply in absent().await? {
        assert_eq!((reply.status.as_u16(), &reply.json()?["reason"]), (404, &json!("NotFound")));
    }
    assert_eq!(scene.left().await?, ["c5"]);
    Ok(())
}

#[tokio::test]
async fn a_limiter_goes_on_counting_requests() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[limiter("delete", 2)]), 0).await?;
    scene.client.create(config_map(scene.pod.namespace(), "c0")).await?;
    assert_eq!([scene.delete(0).await?.status, scene.delete(0).await?.status], [200, 404]);
    refusal(&scene.delete(0).await?).map(drop)
}

#[tokio::test]
async fn a_pod_is_charged_once_and_a_refused_eviction_never() -> Result<()> {
    let scene = &PodWithConfigMaps::start(policy(&[deletes(&["pods"], 1)]), 0).await?;
    let (namespace, pods) = (scene.pod.namespace(), scene.path("pods"));
    for (name, phase) in [("slow", "Running"), ("guarded", "Running"), ("done", "Succeeded")] {
        scene.admin.create(scheduled_pod(namespace, name, name)).await?;
        let status = json!({"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]});
        scene.admin.merge(format!("{pods}/{name}/status"), json!({"status": status})).await?;
    }
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}});
    scene.admin.create(object("policy/v1", "PodDisruptionBudget", namespace, "budget", spec)).await?;
    let evictions = async || {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "guarded"}});
        let evict = |_| scene.client.post(format!("{pods}/guarded/eviction")).json(&eviction).send();
        for reply in try_join_all((0..4).map(evict)).await? {
            assert!(reply.status == 429 && reply.text().contains("disruption budget"), "{reply:?}");
        }
        anyhow::Ok(())
    };
    evictions().await?;
    // Nor does a rollout hold the apiserver's 429s against the operator.
    let activity: AgentActivity = serde_json::from_value(scene.pod.admin(activity::PATH).await?.json()?)?;
    assert_eq!((activity.tally().errors, activity.tally().writes), (0, 0), "{activity:?}");
    scene.client.delete(format!("{pods}/done")).send().await?.success()?;
    assert_eq!(scene.tokens().await?, 1);

    for _ in 0..2 {
        let deletes =
            try_join_all((0..8).map(|_| scene.client.delete(format!("{pods}/slow")).send())).await?;
        assert!(deletes.iter().all(|reply| reply.status == 200), "{deletes:?}");
    }
    evictions().await?;
    assert_eq!(scene.tokens().await?, 0);
    assert!(refusal(&scene.client.delete(format!("{pods}/guarded")).send().await?)?.contains("is now open"));
    scene.client.delete(format!("{pods}/slow")).send().await?.success().map(drop)
}

#[tokio::test]
async fn only_a_verdict_gives_a_token_back() -> Result<()> {
    static UIDS: AtomicU32 = AtomicU32::new(0);
    let cluster = Cluster::shared().await?;
    let answer = async |request: http::Request<_>| {
        let asked = request.uri().path().rsplit('/').next().unwrap_or_default().parse().unwrap_or(200);
        let code: u16 = if request.method() == "DELETE" { asked } else { 200 };
        let body = json!({"metadata": {"uid": UIDS.fetch_add(1, Ordering::Relaxed).to_string()}});
        Ok(http::Response::builder().status(code).body(body.to_string())?)
    };
    let server = MockServer::start(cluster.server_tls()?, answer).await?;
    let pod = cluster.pod(Backend::Auto).apiserver(server.address()).policy(policy(&[deletes(&["pods"], 5)]));
    let scene = PodWithConfigMaps::around(pod.start().await?, 0).await?;
    for (code, tokens) in [(429, 5), (403, 5), (409, 5), (422, 5), (500, 4), (502, 3), (503, 2), (504, 1)] {
        assert_eq!(scene.client.delete(format!("{}/{code}", scene.path("pods"))).send().await?.status, code);
        assert_eq!(scene.tokens().await?, tokens, "after a {code}");
    }
    Ok(())
}

#[tokio::test]
async fn a_forbidden_deletecollection_costs_nothing() -> Result<()> {
    let read_only = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}]);
    let pod = Cluster::shared().await?.pod(Backend::Auto).rbac(read_only);
    let scene =
        PodWithConfigMaps::around(pod.policy(policy(&[budget("delete", 5, json!({}))])).start().await?, 3)
            .await?;
    assert_eq!(scene.client.delete(&scene.maps).send().await?.status, 403);
    assert_eq!(scene.tokens().await?, 5);
    Ok(())
}

#[tokio::test]
async fn what_the_operator_has_just_created_is_free_to_delete() -> Result<()> {
    let only_writes =
        json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "patch", "delete"]}]);
    let rule = budget("delete", 5, json!({}));
    for may_read in [true, false] {
        let pod = Cluster::shared().await?.pod(Backend::Auto).policy(policy(std::slice::from_ref(&rule)));
        let pod = if may_read { pod } else { pod.rbac(only_writes.clone()) };
        let scene = PodWithConfigMaps::around(pod.start().await?, 0).await?;
        let map = |index: usize| config_map(scene.pod.namespace(), &format!("c{index}"));
        for index in 0..12 {
            let protobuf =
                scene.client.post(&scene.maps).header("accept", "application/vnd.kubernetes.protobuf");
            match index % 3 {
                0 => scene.client.create(map(index)).await.map(drop)?,
                1 => scene.client.apply(map(index)).await.map(drop)?,
                _ => protobuf.json(&map(index)).send().await?.success().map(drop)?,
            }
        }
        scene.pod.agent().restart().await?;
        for index in 0..10 {
            scene.delete(index).await?.success()?;
        }
        assert_eq!(scene.tokens().await?, 5);

        // Neither the name of one of its objects, nor an apply, makes a user's object the operator's own.
        scene.admin.create(map(0)).await?;
        scene.client.apply(map(0)).await?;
        scene.delete(0).await?.success()?;
        assert_eq!(scene.tokens().await?, 4);

        scene.pod.set_policy(policy(&[budget("delete", 5, json!({"ownObjectsFreeFor": "1ms"}))])).await?;
        scene.delete(10).await?.success()?;
        assert_eq!(scene.tokens().await?, 3);
    }
    Ok(())
}

#[tokio::test]
async fn a_rule_matches_and_exempts_by_label() -> Result<()> {
    let selectors = json!({
        "objectSelector": {"matchLabels": {"tier": "data"}},
        "exemptSelector": {"matchExpressions": [{"key": "scratch", "operator": "Exists"}]},
        "resourceRules": [{"resources": ["configmaps"], "verbs": ["create", "delete"]}],
    });
    let scene = PodWithConfigMaps::start(policy(&[budget("delete", 9, selectors)]), 0).await?;
    let labels = [json!({}), json!({"tier": "data", "scratch": ""}), json!({"tier": "data"})];
    let map = |index: usize| {
        let mut map = config_map(scene.pod.namespace(), &format!("c{index}"));
        map["metadata"]["labels"] = labels[index % 3].clone();
        map
    };
    for index in 0..6 {
        scene.admin.create(map(index)).await?;
    }
    for (index, tokens) in [(0, 9), (1, 9), (2, 8)] {
        scene.delete(index).await?.success()?;
        assert_eq!(scene.tokens().await?, tokens, "c{index}");
    }
    scene.client.delete(&scene.maps).send().await?.success()?;
    assert_eq!(scene.tokens().await?, 7);
    for index in 0..3 {
        scene.client.create(map(index)).await?;
    }
    assert_eq!(scene.tokens().await?, 6);
    Ok(())
}

#[tokio::test]
async fn a_reset_can_allow_a_backlog() -> Result<()> {
    let mut resource = breaker(json!({"rateLimitings": [budget("delete", 2, json!({}))]}));
    let scene = PodWithConfigMaps::start(resource.to_string(), 16).await?;
    assert_eq!(scene.delete_until_refused().await?, 2);
    resource["metadata"]["annotations"] = json!({"ctrlmesh.kusionstack.io/reset": "fixed backlog=10"});
    scene.pod.set_policy(resource.to_string()).await?;
    scene.client.delete(format!("{}?limit=7", scene.maps)).send().await?.success()?;
    scene.pod.agent().restart().await?;
    assert_eq!(scene.delete_until_refused().await?, 5);
    Ok(())
}

#[tokio::test]
async fn an_apply_or_a_put_that_creates_is_a_create() -> Result<()> {
    let creates = json!({"resourceRules": [{"resources": ["configmaps", "endpoints"], "verbs": ["create"]}]});
    let scene = PodWithConfigMaps::start(policy(&[budget("create", 5, creates)]), 1).await?;
    let namespace = scene.pod.namespace();
    let apply =
        |name: &str| apply(&scene.client, &format!("{}/{name}", scene.maps), &config_map(namespace, name));
    let endpoints = json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "put"}});
    let put = || scene.client.put(format!("{}/put", scene.path("endpoints"))).json(&endpoints).send();
    assert_eq!([put().await?.status, put().await?.status, apply("c0").await?.status], [201, 200, 200]);
    assert_eq!(scene.tokens().await?, 4);

    let replies = try_join_all((0..50).map(|n| apply(&format!("new-{n}")))).await?;
    let count = |code: u16| replies.iter().filter(|reply| reply.status == code).count();
    assert_eq!((count(201), count(429), scene.left().await?.len()), (4, 46, 5));
    assert_eq!([put().await?.status, apply("c0").await?.status], [200, 200], "under an open breaker");
    Ok(())
}

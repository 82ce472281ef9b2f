//! Token and access reviews are reads, and a loop of one kind of request hides no other from an audit's log.

use super::*;

const WOULD_REFUSE: &str = "audit: a rule would refuse a request";

/// What a metrics endpoint asks for each scrape.
async fn review(scene: &PodWithConfigMaps) -> Result<Reply> {
    let review = json!({"spec": {"token": scene.pod.token()?}});
    scene.client.post("/apis/authentication.k8s.io/v1/tokenreviews").json(&review).send().await
}

fn on_all_writes(more: Value) -> Value {
    let mut rule = budget("*", 5, more);
    rule["resourceRules"] = json!([{"verbs": ["create", "update", "patch", "delete"]}]);
    rule
}

#[tokio::test]
async fn a_rule_on_all_writes_lets_scrapes_pass_and_one_that_names_reviews_does_not() -> Result<()> {
    let scene = PodWithConfigMaps::start(policy(&[on_all_writes(json!({"perObject": true}))]), 0).await?;
    for _ in 0..10 {
        assert_eq!(review(&scene).await?.success()?.json()?["status"]["authenticated"], true);
    }
    assert_eq!(scene.pod.metric("ctrlmesh_rule_allowed_total", &[]).await?, 0);

    let mut named = limiter("create", 1);
    named["resourceRules"] = json!([{"verbs": ["create"], "resources": ["tokenreviews"]}]);
    scene.pod.set_policy(policy(&[named])).await?;
    review(&scene).await?.success()?;
    refusal(&review(&scene).await?).map(drop)
}

#[tokio::test]
async fn an_audit_logs_every_kind_of_write() -> Result<()> {
    let trial = on_all_writes(json!({"enforcement": "Audit", "triggerPolicy": "ForceOpened"}));
    let mut scene = PodWithConfigMaps::start(policy(&[trial]), 1).await?;
    scene.client = scene.client.connect().await?;
    for turn in 0..30 {
        review(&scene).await?.success()?;
        scene.client.merge(format!("{}/c0", scene.maps), json!({"data": {"turn": turn.to_string()}})).await?;
    }
    scene.client.create(config_map(scene.pod.namespace(), "new")).await?;
    scene.delete(0).await?.success()?;

    let records = scene.pod.agent().records(WOULD_REFUSE);
    let requests = records.iter().filter_map(|it| it["request"].as_str());
    let mut kinds: Vec<Vec<_>> = requests.map(|it| it.split(' ').take(2).collect()).collect();
    kinds.dedup();
    assert_eq!(kinds, [["patch", "configmaps"], ["create", "configmaps"], ["delete", "configmaps"]]);
    Ok(())
}

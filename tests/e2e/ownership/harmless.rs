//! A write that the fence forbids gets its true answer if it would change nothing, and some are never fenced.

use super::*;

#[tokio::test]
async fn a_write_that_would_change_nothing_gets_the_apiservers_answer() -> Result<()> {
    let op = Operator::create().await?;
    let pod = op.first_shard(&["widgets"], json!([])).await?;
    let mut map = config_map(&op.theirs, "data");
    map["data"] = json!({"a": "1"});
    let stored = op.admin.apply(map.clone()).await?;

    let (client, path) = (pod.client()?, in_namespace(&op.theirs, "configmaps/data"));
    let patch =
        |body: &'static str| client.request("PATCH", &path).body("application/merge-patch+json", body);
    let mut stale = stored.clone();
    (stale["metadata"]["resourceVersion"], stale["data"]["a"]) = (json!("1"), json!("2"));
    for (request, expected) in [
        (client.post("/api/v1/namespaces").json(&json!({"metadata": {"name": op.theirs}})), 409),
        (client.delete(in_namespace(&op.theirs, "configmaps/absent")), 404),
        (client.delete(format!("{ROLES}/absent")), 404),
        (client.delete(in_namespace(&op.theirs, "configmaps?labelSelector=absent")), 200),
        (client.put(&path).json(&stored), 200),
        (client.put(&path).json(&stale), 409),
        (patch(r#"{"data": {"a": "1"}}"#), 200),
        (patch(r#"{"data": {"a": "2"}}"#), 403),
        (client.delete(&path).json(&json!({"propagationPolicy": "Background"})), 403),
        // The apiserver ignores the query of a delete that has a body.
        (client.delete(format!("{path}?dryRun=All")).json(&json!({})), 403),
    ] {
        let reply = request.send().await?;
        assert_eq!(reply.status, expected, "{reply:?}");
    }
    assert_eq!(client.apply(map).await?["data"], stored["data"]);
    assert_eq!(op.admin.read(&path).await?, stored);
    Ok(())
}

#[tokio::test]
async fn events_tokens_and_the_callers_own_dry_runs_are_never_fenced() -> Result<()> {
    let op = Operator::create().await?;
    op.cluster.service_account(&op.theirs, "worker", &json!([])).await?;
    let pod = op.first_shard(&["*"], json!([])).await?;
    let client = pod.client()?;
    let event = json!({"metadata": {"name": "e"}, "involvedObject": {"namespace": op.theirs}});
    for request in [
        client.post(in_namespace(&op.theirs, "events")).json(&event),
        client.post(in_namespace(&op.theirs, "serviceaccounts/worker/token")).json(&json!({"spec": {}})),
        client.post(in_namespace(&op.theirs, "secrets?dryRun=All")).json(&secret(&op.theirs, "tried")),
    ] {
        assert_eq!(request.send().await?.success()?.status, 201);
    }
    assert_eq!(op.admin.get(in_namespace(&op.theirs, "secrets/tried")).send().await?.status, 404);
    assert_eq!(pod.metric("ctrlmesh_writes_outside_shard_total", &[]).await?, 0);
    Ok(())
}

//! `pause` and `resume` return only once they are true.

use super::*;

#[tokio::test]
async fn a_workload_is_paused_and_resumed_and_no_other() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let person = CliUser::admin(&site).await?;
    site.workload("StatefulSet", "db", 1, json!({})).await?;
    let web = site.pod("web-0").label("app", "web").managed("StatefulSet", "web");
    let (db, web) = tokio::try_join!(site.replica(0).start(), web.start())?;
    person.until("status", "db-0 - - ebpf InSync").await?;

    person.fails("pause -l app=dbb", "nothing was paused").await?;
    person.fails("pause deployment/db", "cannot read Deployment/db").await?;
    assert!(person.run("pause statefulset/db --timeout 80s").await?.contains("\npaused in 1 pod: db-0\n"));
    assert_eq!((write(&db).await?, write(&web).await?), (429, 201));
    assert!(person.run("pause sts/db").await?.contains("exists already"));
    person.until("status", "db-0 - - ebpf InSync Paused").await?;

    person.run("pause -l app!=web,app --timeout 80s").await?;
    person.fails("resume sts/db --timeout 80s", "not resumed: CircuitBreaker/pause-selector-").await?;
    assert_eq!(write(&db).await?, 429);
    assert_eq!(person.json("resume -l app,app!=web --timeout 80s").await?["complete"], true);
    assert_eq!(write(&db).await?, 201);
    person.run("resume sts/db").await?;

    web.agent().kill();
    person.fails("pause --all --timeout 1s", "not confirmed: pod web-0").await?;
    let plain = json!({"namespace": site.namespace, "name": "plain", "labels": {"app": "operator"}});
    let spec = json!({"serviceAccountName": "db-0", "containers": [{"name": "a", "image": "a"}]});
    site.admin.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": plain, "spec": spec})).await?;
    person.fails("pause sts/db", "not paused: pod plain has no agent").await
}

#[tokio::test]
async fn a_dry_run_outlasts_a_pause_of_its_own_circuit_breaker() -> Result<()> {
    let site = ManagedNamespace::new().await?;
    let person = CliUser::admin(&site).await?;
    site.apply("CircuitBreaker", "shadow", json!({"writes": "DryRun", "leaderElectionName": LOCK})).await?;
    let pod = site.replica(0).start().await?;
    person.until("status", "InSync DryRun").await?;

    person.run("pause cbk/shadow --timeout 80s").await?;
    assert_eq!(write(&pod).await?, 429);
    for _ in 0..2 {
        let said = person.run("resume cbk/shadow --timeout 80s").await?;
        assert!(said.contains("CircuitBreaker/shadow still makes writes dry runs"), "{said}");
    }
    assert_eq!(write(&pod).await?, 201);
    let made =
        site.admin.get(format!("/api/v1/namespaces/{}/configmaps", site.namespace)).send().await?.names()?;
    assert!(!made.iter().any(|name| name.starts_with("made-")), "{made:?}");
    assert_eq!(site.admin.read(site.path("CircuitBreaker", "shadow")).await?["metadata"]["generation"], 1);

    site.apply("CircuitBreaker", "manual", json!({"writes": "Paused"})).await?;
    site.condition("CircuitBreaker", "manual", "InSync", "AsExpected").await?;
    assert!(person.run("resume cbk/manual --timeout 80s").await?.contains("set to writes: Allowed"));
    assert_eq!(write(&pod).await?, 201);
    Ok(())
}

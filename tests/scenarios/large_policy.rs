//! The policy files that take the most memory, under a cap on the agent's. A debug build takes long over them.

use ctrlmesh_tests::manifest::{config_map, resource};
use ctrlmesh_tests::{Backend, Cluster, Pod, Result, json, progress};

const RULES: usize = 22_500;

async fn capped(mebibytes: usize) -> Result<Pod> {
    Cluster::shared().await?.pod(Backend::Auto).rlimit(format!("--data={}", mebibytes << 20)).start().await
}

#[tokio::test]
async fn aliases_past_the_limit_are_never_built() -> Result<()> {
    let pod = capped(32).await?;
    let (maps, aliases) = (["{a: 1}"; 1000].join(","), ["*a"; 1000].join(","));
    let rejection = pod.set_bad_policy(format!("kind: A\na: &a [{maps}]\nb: [{aliases}]\n")).await?;
    assert!(rejection.to_string().contains("aliases expanded"), "{rejection}");
    Ok(())
}

#[tokio::test]
async fn four_mib_of_rules_apply() -> Result<()> {
    let pod = capped(160).await?;
    let rule = |number| {
        let namespaces = [format!("namespace-{number:05}")];
        json!({
            "name": format!("rule-{number:05}"), "bucket": {"burst": 1, "limit": 1, "interval": "1h"},
            "resourceRules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["delete"], "namespaces": namespaces}],
        })
    };
    let rules: Vec<_> = (1..=RULES).map(rule).collect();
    let policy = resource("CircuitBreaker", "many", json!({"rateLimitings": rules})).to_string();
    assert!((15 << 18..4 << 20).contains(&policy.len()), "it is {} bytes", policy.len());
    pod.set_policy(policy).await?;

    let (cluster, namespace) = (Cluster::shared().await?, format!("namespace-{RULES}"));
    cluster.ensure_namespace(&namespace).await?;
    for (name, status) in [("first", 200), ("second", 429)] {
        cluster.admin().create(config_map(&namespace, name)).await?;
        let delete = pod.client()?.delete(format!("/api/v1/namespaces/{namespace}/configmaps/{name}"));
        assert_eq!(delete.send().await?.status, status);
    }
    progress(format!("at most {} MiB were resident", pod.agent().memory("VmHWM")? >> 20));
    Ok(())
}

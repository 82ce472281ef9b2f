//! The data path's stated deadlines. They are timed, so they stay out of CI.

use std::time::{Duration, Instant};

use ctrlmesh_tests::manifest::shard;
use ctrlmesh_tests::{Backend, Cluster, Result, eventually, json};

#[tokio::test]
async fn an_edit_applies_within_two_seconds() -> Result<()> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).start().await?;
    for edit in 0..10 {
        let saved = Instant::now();
        pod.set_policy(format!("# edit {edit}")).await?;
        assert!(saved.elapsed() < Duration::from_secs(2), "it took {:?}", saved.elapsed());
    }
    Ok(())
}

#[tokio::test]
async fn a_lease_is_renewed_within_a_second_beside_six_hundred_watches() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let pod = cluster.pod(Backend::Auto).policy(shard("a", &["default"]).to_string()).start().await?;
    let client = pod.client()?.connect().await?;
    let mut watches = Vec::new();
    while watches.len() < 600 {
        let watch = || async {
            Some(client.get("/api/v1/configmaps?watch=1").stream().await?)
                .filter(|it| it.status == 200)
                .ok_or(anyhow::anyhow!("refused"))
        };
        watches.push(eventually("a watch starts", watch).await?);
    }
    for renewal in 0..10 {
        let (metadata, spec) =
            (json!({"namespace": "default", "name": "lock"}), json!({"leaseTransitions": renewal}));
        let sent = Instant::now();
        client.apply(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})).await?;
        assert!(sent.elapsed() < Duration::from_secs(1), "it took {:?}", sent.elapsed());
    }
    Ok(())
}

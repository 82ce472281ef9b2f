//! Edits to the policy file: good ones apply, broken ones change nothing, and none moves a running pod's shard.

use std::fs;

use ctrlmesh_tests::manifest::{config_map, shard};
use ctrlmesh_tests::{Backend, Cluster, Pod, Result, on_each_backend};

on_each_backend!(a_broken_edit_leaves_the_last_good_policy, a_running_pod_keeps_its_shard);

fn fenced(fence: bool) -> String {
    let mut policy = shard("a", &["kube-public"]);
    policy["spec"]["fenceWrites"] = fence.into();
    policy.to_string()
}

async fn is_fenced(pod: &Pod) -> Result<bool> {
    // The apiserver rejects the name, so the write leaves nothing behind if it passes.
    let write = pod.client()?.post("/api/v1/namespaces/default/configmaps");
    let status = write.json(&config_map("default", "Never")).send().await?.status;
    assert!(status == 422 || status == 403, "{status}");
    Ok(status == 403)
}

async fn visible(pod: &Pod) -> Result<Vec<String>> {
    pod.client()?.get("/api/v1/namespaces").send().await?.names()
}

#[tokio::test]
async fn every_way_of_saving_the_file_applies() -> Result<()> {
    let pod = Cluster::shared().await?.pod(Backend::Auto).policy(fenced(false)).start().await?;
    let in_place = |policy: String| Ok(fs::write(pod.policy_file(), policy)?);
    let by_rename = |policy: String| pod.write_policy(policy);
    let by_symlink = |policy: String| pod.project_policy(policy);
    let ways: [&dyn Fn(String) -> Result<()>; 4] = [&in_place, &by_rename, &by_symlink, &by_symlink];

    for (save, fence) in ways.into_iter().zip([true, false, true, false]) {
        assert!(pod.agent().verdict_on(|| save(fenced(fence))).await?);
        assert_eq!(is_fenced(&pod).await?, fence);
    }
    Ok(())
}

async fn a_broken_edit_leaves_the_last_good_policy(backend: Backend) -> Result<()> {
    let pod = Cluster::shared().await?.pod(backend).policy(fenced(true)).start().await?;

    let rejection = pod.set_bad_policy(fenced(false).replace("fenceWrites", "fenceWrite")).await?.to_string();
    assert!(rejection.contains("policy.yaml") && rejection.contains("spec.fenceWrite"), "{rejection}");
    assert!(is_fenced(&pod).await?);
    pod.agent().restart().await?;
    assert!(is_fenced(&pod).await?);

    assert!(pod.set_bad_policy("").await?.to_string().contains("emptied"));
    assert!(!pod.agent().verdict_on(|| Ok(fs::remove_file(pod.policy_file())?)).await?);
    pod.agent().restart().await?;
    assert!(is_fenced(&pod).await?);
    assert_eq!(visible(&pod).await?, ["kube-public"]);

    pod.set_policy(fenced(false)).await?;
    assert!(!is_fenced(&pod).await?);
    Ok(())
}

async fn a_running_pod_keeps_its_shard(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let sharded = cluster.pod(backend).policy(shard("a", &["default"]).to_string()).start().await?;
    for edit in [
        shard("a", &["kube-system"]).to_string(),
        shard("b", &["kube-system"]).to_string(),
        "# none".to_owned(),
    ] {
        sharded.set_policy(edit).await?;
        assert_eq!(visible(&sharded).await?, ["default"]);
    }
    sharded.agent().restart().await?;
    assert_eq!(visible(&sharded).await?, ["default"]);
    assert!(sharded.agent().log().contains("replace the pod"));

    let unsharded = cluster.pod(backend).start().await?;
    unsharded.set_policy(shard("a", &["default"]).to_string()).await?;
    unsharded.agent().restart().await?;
    assert!(visible(&unsharded).await?.contains(&"kube-system".to_owned()));
    Ok(())
}

//! A node's agent installs the same redirect, from outside the pod's cgroup.

use ctrlmesh_tests::{Backend, Cluster, Result, RunCommand, on_each_backend};

use super::KernelRedirects;

on_each_backend!(it_is_installed_once_and_known_again_after_a_crash);

async fn it_is_installed_once_and_known_again_after_a_crash(backend: Backend) -> Result<()> {
    let cluster = Cluster::shared().await?;
    let node = cluster.node_agent().await?;
    let pod = cluster.pod(backend).on(&node).create().await?;
    let serve = async || {
        node.start().await?;
        pod.wait_command().run().await?;
        // It trusts only the pod's CA, so the apiserver itself could not answer.
        pod.client()?.read("/version").await?;
        node.kill();
        KernelRedirects::of(&pod).await
    };

    let first = serve().await?;
    assert_eq!(
        (first.programs.len(), first.rules.is_empty()),
        if backend == Backend::Ebpf { (4, true) } else { (0, false) }
    );
    assert_eq!(serve().await?, first);
    Ok(())
}

//! A redirect ends with `uninstall`, or with its pod.

use std::fs;

use anyhow::ensure;
use ctrlmesh_api::resource::keys;
use ctrlmesh_tests::{Backend, Cluster, Result, RunCommand, eventually, on_each_backend};

use super::init::Init;
use super::{KernelRedirects, bpf, expect_no_redirect, expect_redirected, plain_pod};

on_each_backend!(uninstall_leaves_an_ordinary_pod, uninstall_clears_up_after_an_install_that_was_killed);

async fn uninstall_leaves_an_ordinary_pod(backend: Backend) -> Result<()> {
    let (cluster, pod) = plain_pod(backend).await?;
    let uninstall = || Init::other(&pod, "uninstall").capability("sys_admin").succeeds();
    let installed = Init::install(&pod).succeeds().await?.stdout;
    assert_eq!(Init::other(&pod, "status").succeeds().await?.stdout, installed);

    assert!(uninstall().await?.stdout.starts_with(&format!("removed the {}", backend.flag())));
    expect_no_redirect(&pod).await?;
    assert!(!fs::exists(pod.state_dir().join("tls.key"))?);
    Init::other(&pod, "status").fails_with("nothing is installed").await?;
    // A container that has the trust directory mounted now reaches the apiserver directly.
    assert_eq!(pod.command("cat").arg(pod.trust_dir().join("ca.crt")).run().await?, cluster.ca());
    pod.client()?.read("/version").await?;
    assert_eq!(uninstall().await?.stdout, "nothing was installed\n");

    Init::install(&pod).succeeds().await?;
    assert_eq!(fs::read_to_string(pod.service_account_dir().join("ca.crt"))?, cluster.ca());
    expect_redirected(&pod, cluster.address()).await
}

async fn uninstall_clears_up_after_an_install_that_was_killed(backend: Backend) -> Result<()> {
    let (_, pod) = plain_pod(backend).await?;
    Init::install(&pod).succeeds().await?;
    // The record is the last thing that an install writes.
    fs::remove_file(pod.state_dir().join("installation.json"))?;

    Init::other(&pod, "uninstall").capability("sys_admin").succeeds().await?;
    expect_no_redirect(&pod).await
}

#[tokio::test]
async fn the_rules_for_a_service_mesh_are_written_once_and_all_removed() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let pod = cluster.pod(Backend::Iptables).annotation(keys::MESH_PROXY_UID, "1337").create().await?;
    Init::install(&pod).succeeds().await?;
    let installed = KernelRedirects::of(&pod).await?;
    assert!(installed.rules.iter().any(|it| it.contains("REJECT")), "{installed:?}");
    Init::install(&pod).succeeds().await?;
    assert_eq!(KernelRedirects::of(&pod).await?, installed);

    Init::other(&pod, "uninstall").succeeds().await?;
    expect_no_redirect(&pod).await
}

#[tokio::test]
async fn an_uninstall_that_cannot_detach_changes_nothing() -> Result<()> {
    let (_, pod) = plain_pod(Backend::Ebpf).await?;
    Init::install(&pod).succeeds().await?;

    Init::other(&pod, "uninstall").fails_with("missing CAP_SYS_ADMIN").await?;
    Init::other(&pod, "status").succeeds().await.map(drop)
}

#[tokio::test]
async fn the_programs_vanish_with_the_pods_cgroup() -> Result<()> {
    let (_, pod) = plain_pod(Backend::Ebpf).await?;
    Init::install(&pod).succeeds().await?;
    let programs = bpf::attached(pod.cgroup())?;
    let loaded = || programs.iter().filter(|&&id| bpf::is_loaded(id)).count();
    assert_eq!(loaded(), 4);

    drop(pod);
    eventually("the kernel frees the programs", || async {
        ensure!(loaded() == 0, "{} are still loaded", loaded());
        Ok(())
    })
    .await
}

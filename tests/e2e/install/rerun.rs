//! kubelet may run an init container again in a live pod.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use ctrlmesh_tests::{Backend, Pod, Result, RunCommand, on_each_backend};

use super::init::Init;
use super::{KernelRedirects, expect_redirected, plain_pod};

on_each_backend!(
    under_traffic_it_changes_nothing,
    installs_at_the_same_time_make_one_redirect,
    a_new_sandbox_is_redirected_with_the_same_ca,
    another_backend_or_name_is_refused_and_the_redirect_stays,
);

async fn under_traffic_it_changes_nothing(backend: Backend) -> Result<()> {
    let (_, pod) = plain_pod(backend).await?;
    Init::install(&pod).succeeds().await?;
    pod.agent().start().await?;
    let before = (KernelRedirects::of(&pod).await?, files(&pod)?);

    // Each request is a new connection that trusts only the pod's CA, so a gap would fail it.
    let (client, done) = (pod.client()?, Cell::new(false));
    let traffic = async {
        while !done.get() {
            client.read("/version").await?;
        }
        anyhow::Ok(())
    };
    let reruns = async {
        for _ in 0..5 {
            Init::install(&pod).succeeds().await?;
        }
        Init::other(&pod, "status").succeeds().await?;
        done.set(true);
        anyhow::Ok(())
    };
    tokio::try_join!(traffic, reruns)?;

    assert_eq!((KernelRedirects::of(&pod).await?, files(&pod)?), before);
    Ok(())
}

async fn installs_at_the_same_time_make_one_redirect(backend: Backend) -> Result<()> {
    let (_, pod) = plain_pod(backend).await?;
    let install = || Init::install(&pod).succeeds();
    tokio::try_join!(install(), install(), install())?;

    let KernelRedirects { programs, rules } = KernelRedirects::of(&pod).await?;
    let jumps = rules.iter().filter(|rule| rule.starts_with("-A OUTPUT")).count();
    assert_eq!((programs.len(), jumps), if backend == Backend::Ebpf { (4, 0) } else { (0, 1) });
    Ok(())
}

async fn a_new_sandbox_is_redirected_with_the_same_ca(backend: Backend) -> Result<()> {
    let (cluster, pod) = plain_pod(backend).await?;
    // The first sandbox: the same cgroup and volumes, but a network namespace that then goes.
    let network = format!("ip link set lo up; ip address add {} dev lo", cluster.address().ip());
    let script = format!(r#"exec unshare --net sh -ec '{network}; exec "$@"' sh "$@""#);
    Init::install(&pod).through(script).succeeds().await?;
    let ca = fs::read(pod.trust_dir().join("ca.crt"))?;
    Init::other(&pod, "status").fails_with("missing from this network namespace").await?;

    Init::install(&pod).succeeds().await?;
    expect_redirected(&pod, cluster.address()).await?;
    assert_eq!(fs::read(pod.trust_dir().join("ca.crt"))?, ca);
    Ok(())
}

async fn another_backend_or_name_is_refused_and_the_redirect_stays(backend: Backend) -> Result<()> {
    let (cluster, pod) = plain_pod(backend).await?;
    Init::install(&pod).succeeds().await?;
    let before = (KernelRedirects::of(&pod).await?, files(&pod)?);

    let other = if backend == Backend::Ebpf { "iptables" } else { "ebpf" };
    Init::install(&pod).set("--backend", other).fails_with("already redirected by").await?;
    Init::install(&pod).set("--apiserver", cluster.address_v6()).fails_with("minted without").await?;
    let kept = Init::install(&pod).set("--backend", "auto").capability("bpf").succeeds().await?;

    assert!(kept.stdout.starts_with(backend.flag()), "{kept:?}");
    assert_eq!((KernelRedirects::of(&pod).await?, files(&pod)?), before);
    Ok(())
}

#[tokio::test]
async fn rules_that_someone_removed_come_back() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Iptables).await?;
    Init::install(&pod).succeeds().await?;
    let before = KernelRedirects::of(&pod).await?;

    for chain in ["CTRLMESH", "OUTPUT"] {
        pod.root_command("iptables-nft").args(["-t", "nat", "-F", chain]).run().await?;
        Init::other(&pod, "status").fails_with("redirect").await?;
        Init::install(&pod).succeeds().await?;
        assert_eq!(KernelRedirects::of(&pod).await?, before);
    }
    expect_redirected(&pod, cluster.address()).await
}

/// Each file that `install` wrote, with what would show that it was written again.
fn files(pod: &Pod) -> Result<Vec<(PathBuf, u64, i64)>> {
    let trust = ["ca.crt", "token", "namespace"].map(|name| pod.trust_dir().join(name));
    let state = ["installation.json", "tls.crt", "tls.key"].map(|name| pod.state_dir().join(name));
    let identify =
        |path: PathBuf| fs::symlink_metadata(&path).map(|file| (path, file.ino(), file.ctime_nsec()));
    Ok(trust.into_iter().chain(state).map(identify).collect::<Result<_, _>>()?)
}

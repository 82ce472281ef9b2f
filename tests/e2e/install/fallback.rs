//! `auto` picks what works and says why. A named backend never falls back.

use ctrlmesh_tests::{Backend, Result, sandbox};

use super::init::Init;
use super::{KernelRedirects, expect_no_redirect, expect_redirected, plain_pod};

/// A node with only cgroup v1 has a tmpfs here, and no `unified` in it.
const CGROUP_V1: &str = r#"mount -t tmpfs tmpfs /sys/fs/cgroup; mkdir /sys/fs/cgroup/memory; exec "$@""#;

#[tokio::test]
async fn ebpf_comes_first_if_the_machine_has_cgroup_v2() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Auto).await?;
    let output = Init::install(&pod).without_flag("--backend").without_flag("--cgroup").succeeds().await?;

    if sandbox::has_cgroup2() {
        assert!(
            output.stdout.starts_with("ebpf redirects") && !output.stderr.contains("fell back"),
            "{output:?}"
        );
        assert_eq!(KernelRedirects::of(&pod).await?.rules, [""; 0]);
    } else {
        assert!(output.stderr.contains("fell back to iptables-nft: [ebpf] no cgroup v2 tree"), "{output:?}");
    }
    expect_redirected(&pod, cluster.address()).await
}

#[tokio::test]
async fn a_containers_memlock_limit_stops_ebpf_only_on_linux_5_10() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Ebpf).await?;
    let install = || Init::install(&pod).through(r#"ulimit -l 4; exec "$@""#);

    if std::fs::read_to_string("/proc/sys/kernel/osrelease")?.starts_with("5.10.") {
        install().fails_with("or add SYS_RESOURCE").await?;
        install().capability("sys_resource").succeeds().await?;
    } else {
        install().succeeds().await?;
    }
    expect_redirected(&pod, cluster.address()).await
}

#[tokio::test]
async fn without_cgroup_v2_it_is_iptables() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Auto).await?;
    let install = || Init::install(&pod).without_flag("--cgroup").through(CGROUP_V1);

    install().set("--backend", "ebpf").fails_with("no cgroup v2 tree").await?;
    expect_no_redirect(&pod).await?;

    let log = install().succeeds().await?.stderr;
    assert!(log.contains("fell back to iptables-nft: [ebpf] no cgroup v2 tree"), "{log}");
    expect_redirected(&pod, cluster.address()).await
}

#[tokio::test]
async fn without_cap_bpf_it_is_iptables() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Auto).await?;
    let log =
        Init::install(&pod).without_capability("bpf").without_capability("net_raw").succeeds().await?.stderr;

    assert!(log.contains("fell back to iptables-nft: [ebpf] missing CAP_BPF"), "{log}");
    expect_redirected(&pod, cluster.address()).await
}

#[tokio::test]
async fn either_flavour_of_iptables_is_enough() -> Result<()> {
    for flavour in ["nft", "legacy"] {
        let (cluster, pod) = plain_pod(Backend::Iptables).await?;
        let (v4, v6) = (cluster.address(), cluster.address_v6());
        let install =
            || Init::install(&pod).flag(format!("--apiserver={v4}")).flag(format!("--apiserver={v6}"));

        let output = install().only_iptables(flavour)?.succeeds().await?;
        assert!(output.stdout.starts_with(&format!("iptables-{flavour} redirects")), "{output:?}");
        assert_eq!(output.stderr.contains("[iptables-nft] iptables-nft failed"), flavour == "legacy");
        expect_redirected(&pod, v4).await?;
        expect_redirected(&pod, v6).await?;

        // With both flavours to choose from, a rerun stays with the one in place.
        let before = KernelRedirects::of(&pod).await?;
        install().succeeds().await?;
        assert_eq!(KernelRedirects::of(&pod).await?, before);
        Init::other(&pod, "uninstall").succeeds().await?;
        expect_no_redirect(&pod).await?;
    }
    Ok(())
}

#[tokio::test]
async fn when_nothing_works_one_line_gives_every_reason() -> Result<()> {
    let (_, pod) = plain_pod(Backend::Auto).await?;
    let install = Init::install(&pod).without_capability("bpf").without_capability("net_raw");
    let line = install.only_iptables("legacy")?.fails_with("[ebpf] missing CAP_BPF").await?;

    assert!(line.contains("[iptables-nft] iptables-nft failed"), "{line}");
    assert!(line.contains("[iptables-legacy] missing CAP_NET_RAW"), "{line}");
    expect_no_redirect(&pod).await
}

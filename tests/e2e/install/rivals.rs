//! Another tool's `connect4` program is there first: the pod is still intercepted, or `install` says why not.

use std::net::SocketAddr;
use std::path::PathBuf;

use ctrlmesh_tests::{Backend, Cluster, NODE, Pod, Result};
use tokio::net::TcpListener;

use super::init::Init;
use super::{KernelRedirects, expect_redirected, plain_pod};
use ctrlmesh_tests::bpf::{self, AttachMode};

/// A pod whose cgroup has a socket load balancer on it, with the Service address and its backend.
struct LoadBalancedPod {
    pod: Pod,
    service: SocketAddr,
    backend: SocketAddr,
    _server: Option<TcpListener>,
}

impl LoadBalancedPod {
    async fn new(backend: Backend, sharing: AttachMode) -> Result<Self> {
        let (cluster, pod) = plain_pod(backend).await?;
        let server = TcpListener::bind((NODE.v4, 0)).await?;
        let (service, backend) = (cluster.address(), server.local_addr()?);
        bpf::balance(pod.cgroup(), sharing, service, backend)?;
        assert_eq!(pod.connect(service).await?.peer_addr()?, backend);
        Ok(Self { pod, service, backend, _server: Some(server) })
    }

    /// The operator's cgroup can play the pod's, which puts the balancer on an ancestor.
    fn inner_cgroup(&self) -> PathBuf {
        self.pod.cgroup().join("operator")
    }

    fn install_below(&self) -> Init<'_> {
        let cgroup = self.inner_cgroup();
        let script = format!(r#"echo 0 >{}/cgroup.procs; exec "$@""#, cgroup.display());
        Init::install(&self.pod).set("--cgroup", cgroup.display()).through(script)
    }
}

#[tokio::test]
async fn one_on_an_ancestor_runs_after_ours() -> Result<()> {
    let scene = LoadBalancedPod::new(Backend::Ebpf, AttachMode::Multi).await?;
    scene.install_below().succeeds().await?;
    expect_redirected(&scene.pod, scene.service).await
}

#[tokio::test]
async fn one_that_runs_first_is_named_and_nothing_is_left() -> Result<()> {
    let scene = LoadBalancedPod::new(Backend::Auto, AttachMode::Multi).await?;
    let before = KernelRedirects::of(&scene.pod).await?;

    let cause =
        format!("another cgroup connect program (a socket load balancer?) sent it to {}", scene.backend);
    let line = Init::install(&scene.pod).fails_with(&cause).await?;
    assert_eq!(line.matches(&cause).count(), 3, "each backend should have tried: {line}");
    assert_eq!(KernelRedirects::of(&scene.pod).await?, before);
    Init::other(&scene.pod, "status").fails_with("nothing is installed").await?;

    // The advice in that line works.
    let install = Init::install(&scene.pod).set("--apiserver", scene.service);
    install.flag(format!("--apiserver={}", scene.backend)).succeeds().await?;
    scene.pod.agent().start().await?;
    scene.pod.client()?.tls().await.map(drop)
}

#[tokio::test]
async fn one_that_arrives_later_fails_a_rerun_but_the_redirect_stays() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Iptables).await?;
    Init::install(&pod).succeeds().await?;
    pod.agent().start().await?;
    let server = TcpListener::bind((NODE.v4, 0)).await?;
    bpf::balance(pod.cgroup(), AttachMode::Multi, cluster.address(), server.local_addr()?)?;
    let before = KernelRedirects::of(&pod).await?;

    Init::install(&pod).fails_with("another cgroup connect program").await?;
    Init::other(&pod, "status").fails_with("another cgroup connect program").await?;
    assert_eq!(KernelRedirects::of(&pod).await?, before);
    Ok(())
}

#[tokio::test]
async fn an_exclusive_one_on_an_ancestor_means_iptables() -> Result<()> {
    let scene = LoadBalancedPod::new(Backend::Auto, AttachMode::Exclusive).await?;
    let install = || scene.install_below().set("--apiserver", scene.backend);

    install().set("--backend", "ebpf").fails_with("has an exclusive program").await?;
    // Two programs were attached before the third was refused.
    assert_eq!(bpf::attached(&scene.inner_cgroup())?, [0; 0]);

    let log = install().succeeds().await?.stderr;
    assert!(log.contains("fell back to iptables-nft") && log.contains("exclusive"), "{log}");
    expect_redirected(&scene.pod, scene.backend).await
}

/// As Cilium's: it is above the pod's cgroup, also applies to the agent, and is the only way to the Service.
#[tokio::test]
async fn beside_cilium_ebpf_works_and_otherwise_the_pod_names_the_setting() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let service = SocketAddr::new(cluster.address().ip(), 1);
    let behind_cilium = async |backend, sharing| {
        let pod = cluster.pod(backend).apiserver(service).create().await?;
        bpf::balance(pod.cgroup(), sharing, service, cluster.address())?;
        pod.client()?.read("/version").await?;
        anyhow::Ok(LoadBalancedPod { pod, service, backend: cluster.address(), _server: None })
    };

    let scene = behind_cilium(Backend::Auto, AttachMode::Multi).await?;
    scene.install_below().succeeds().await?;
    scene.pod.agent().start().await?;
    scene.pod.client()?.read("/version").await?;
    assert_eq!(scene.pod.metric("ctrlmesh_requests_total", &["forwarded"]).await?, 1);

    // Cilium's program is exclusive on a node where a release before 1.14 attached it.
    for (backend, sharing) in [(Backend::Iptables, AttachMode::Multi), (Backend::Auto, AttachMode::Exclusive)]
    {
        behind_cilium(backend, sharing)
            .await?
            .install_below()
            .fails_with("socketLB.hostNamespaceOnly")
            .await?;
    }
    Ok(())
}

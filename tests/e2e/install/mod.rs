//! `ctrlmesh-init`: redirection and trust, with no more privilege than an init container is given.

mod discovery;
mod fallback;
mod from_node;
mod init;
mod library;
mod redirection;
mod redirects;
mod refusals;
mod removal;
mod rerun;
mod rivals;
mod trust;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::ensure;
use ctrlmesh_pod::installation::PROXY_PORT;
use ctrlmesh_tests::{Backend, Cluster, Pod, Result, RunCommand, bpf, within};

/// A pod before `install`, and its cluster.
async fn plain_pod(backend: Backend) -> Result<(Cluster, Pod)> {
    let cluster = Cluster::shared().await?;
    let pod = cluster.pod(backend).create().await?;
    Ok((cluster, pod))
}

/// The operator dials `address`, arrives at the agent's port, and cannot tell. The agent must not be running.
async fn expect_redirected(pod: &Pod, address: SocketAddr) -> Result<()> {
    let is_ipv4 = address.ip().to_canonical().is_ipv4();
    let loopback: IpAddr = if is_ipv4 { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    let agent = pod.listen((loopback, PROXY_PORT).into()).await?;
    let client = pod.connect(address).await?;
    let (_, caller) = within("the redirected connection", agent.accept()).await??;
    assert_eq!(caller.port(), client.local_addr()?.port());
    assert_eq!(client.peer_addr()?, address);
    Ok(())
}

/// What the kernel holds for a pod, asked without ctrlmesh's help.
#[derive(Debug, Default, PartialEq)]
struct KernelRedirects {
    programs: Vec<u32>,
    rules: Vec<String>,
}

impl KernelRedirects {
    async fn of(pod: &Pod) -> Result<Self> {
        let script =
            "for save in iptables-nft ip6tables-nft iptables-legacy ip6tables-legacy; do $save-save; done";
        let rules = pod.root_command("sh").args(["-ec", script]).run().await?;
        let rules = rules.lines().filter(|line| line.contains("CTRLMESH")).map(str::to_owned).collect();
        Ok(Self { programs: bpf::attached(pod.cgroup())?, rules })
    }
}

async fn expect_no_redirect(pod: &Pod) -> Result<()> {
    let footprint = KernelRedirects::of(pod).await?;
    ensure!(footprint == KernelRedirects::default(), "left behind: {footprint:?}");
    Ok(())
}

//! The apiserver's TCP addresses go to the agent. Nothing else does.

use std::fs;
use std::io::ErrorKind;
use std::net::SocketAddr;

use ctrlmesh_api::resource::keys;
use ctrlmesh_pod::installation::AGENT_UID;
use ctrlmesh_tests::{Backend, Cluster, NODE, Pod, Result, RunCommand, on_each_backend, sandbox, within};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::init::Init;
use super::{expect_redirected, plain_pod};

on_each_backend!(
    every_kind_of_socket_is_redirected_and_cannot_tell,
    with_no_agent_connections_fail,
    other_ports_addresses_and_udp_are_untouched,
    inbound_connections_are_untouched,
    only_the_agents_uid_is_exempt,
    a_name_is_redirected_at_each_of_its_addresses,
);

async fn every_kind_of_socket_is_redirected_and_cannot_tell(backend: Backend) -> Result<()> {
    let (cluster, pod) = plain_pod(backend).await?;
    let (v4, v6) = (cluster.address(), cluster.address_v6());
    Init::install(&pod)
        .flag(format!("--apiserver={v4}"))
        .flag(format!("--apiserver={v6}"))
        .succeeds()
        .await?;

    let dual_stack = format!("[::ffff:{}]:{}", v4.ip(), v4.port()).parse()?;
    for address in [v4, v6, dual_stack] {
        expect_redirected(&pod, address).await?;
    }
    Ok(())
}

async fn with_no_agent_connections_fail(backend: Backend) -> Result<()> {
    let (cluster, pod) = plain_pod(backend).await?;
    pod.connect(cluster.address()).await?;
    Init::install(&pod).succeeds().await?;

    let failure = pod.connect(cluster.address()).await.err().map(|error| error.kind());
    assert_eq!(failure, Some(ErrorKind::ConnectionRefused));
    Ok(())
}

async fn other_ports_addresses_and_udp_are_untouched(backend: Backend) -> Result<()> {
    let (_, pod) = plain_pod(backend).await?;
    let (first, second) = (TcpListener::bind("[::]:0").await?, TcpListener::bind("[::]:0").await?);
    let (port, other_port) = (first.local_addr()?.port(), second.local_addr()?.port());
    let apiserver = SocketAddr::from((NODE.v4, port));
    Init::install(&pod).set("--apiserver", apiserver).succeeds().await?;
    expect_redirected(&pod, apiserver).await?;

    for (server, address) in [(&second, (NODE.v4, other_port).into()), (&first, (NODE.v6, port).into())] {
        let client = pod.connect(address).await?;
        let (_, caller) = within("the direct connection", server.accept()).await??;
        assert_eq!((client.peer_addr()?, caller.port()), (address, client.local_addr()?.port()));
    }

    let (server, mut datagram) = (UdpSocket::bind(apiserver).await?, [0; 8]);
    pod.command("bash").args(["-c", &format!("printf ping >/dev/udp/{}/{port}", NODE.v4)]).run().await?;
    let length = within("the datagram", server.recv(&mut datagram)).await??;
    assert_eq!(&datagram[..length], b"ping");
    Ok(())
}

async fn inbound_connections_are_untouched(backend: Backend) -> Result<()> {
    let (_, pod) = plain_pod(backend).await?;
    // The hardest case: the redirected address is the very one that others dial.
    let address = SocketAddr::from((pod.addresses().v4, 6443));
    Init::install(&pod).set("--apiserver", address).succeeds().await?;

    let server = pod.listen(address).await?;
    let client = TcpStream::connect(address).await?;
    let (accepted, _) = within("the inbound connection", server.accept()).await??;
    assert_eq!(accepted.peer_addr()?, client.local_addr()?);
    Ok(())
}

async fn only_the_agents_uid_is_exempt(backend: Backend) -> Result<()> {
    let (cluster, pod) = plain_pod(backend).await?;
    Init::install(&pod).succeeds().await?;

    for uid in [0, AGENT_UID - 1, AGENT_UID, AGENT_UID + 1] {
        let attempt = pod.command_as(uid, "bash").args(["-c", &dial(cluster.address())]).outcome().await?;
        assert_eq!(attempt.status.success(), uid == AGENT_UID, "uid {uid}: {attempt:?}");
    }
    Ok(())
}

async fn a_name_is_redirected_at_each_of_its_addresses(backend: Backend) -> Result<()> {
    let (cluster, pod) = plain_pod(backend).await?;
    let (v4, v6) = (cluster.address(), cluster.address_v6());
    let name = format!("api.example.test:{}", v4.port());

    resolving(&pod, &[])?.set("--apiserver", &name).fails_with("cannot resolve").await?;
    resolving(&pod, &[v4])?.set("--apiserver", &name).succeeds().await?;
    expect_redirected(&pod, v4).await?;
    pod.connect(v6).await?;

    // A rerun follows the name to a new address.
    resolving(&pod, &[v4, v6])?.set("--apiserver", &name).succeeds().await?;
    expect_redirected(&pod, v4).await?;
    expect_redirected(&pod, v6).await?;
    let mut check = pod.root_command("openssl");
    check.args(["verify", "-x509_strict", "-verify_hostname", "api.example.test", "-CAfile"]);
    check.args([pod.trust_dir().join("ca.crt"), pod.state_dir().join("tls.crt")]).run().await.map(drop)
}

#[tokio::test]
async fn another_network_namespace_in_the_same_cgroup_is_untouched() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Ebpf).await?;
    Init::install(&pod).succeeds().await?;

    // Redirected, this would be refused on loopback. Left alone, it has no route.
    let script = format!("ip link set lo up && {}", dial(cluster.address()));
    let attempt = pod.root_command("unshare").args(["--net", "bash", "-c", &script]).outcome().await?;
    assert!(attempt.stderr.contains("Network is unreachable"), "{attempt:?}");
    Ok(())
}

#[tokio::test]
async fn the_kernel_programs_log_the_probe() -> Result<()> {
    let (cluster, pod) = plain_pod(Backend::Ebpf).await?;
    let log = Init::install(&pod).capability("perfmon").succeeds().await?.stderr;
    assert!(log.contains(&format!("kernel: redirected port {} to 5443", cluster.address().port())), "{log}");
    Ok(())
}

#[tokio::test]
async fn beside_a_service_mesh_a_rerun_follows_a_name_in_both_kinds_of_iptables() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let (v4, v6) = (cluster.address(), cluster.address_v6());
    let pod = cluster.pod(Backend::Iptables).annotation(keys::MESH_PROXY_UID, "1337");
    let pod = pod.annotation(keys::EGRESS_PORTS, v4.port().to_string()).create().await?;
    for address in [v4, v6] {
        let name = format!("api.example.test:{}", v4.port());
        resolving(&pod, &[address])?.set("--apiserver", name).succeeds().await?;
        expect_redirected(&pod, address).await?;
    }
    Ok(())
}

fn dial(address: SocketAddr) -> String {
    format!(": </dev/tcp/{}/{}", address.ip(), address.port())
}

/// An install for which `api.example.test` has these addresses, and no DNS server is asked.
fn resolving<'a>(pod: &'a Pod, addresses: &[SocketAddr]) -> Result<Init<'a>> {
    let etc = sandbox::scratch("etc")?;
    let hosts: String =
        addresses.iter().map(|address| format!("{} api.example.test\n", address.ip())).collect();
    for (name, text) in [("hosts", hosts.as_str()), ("nsswitch.conf", "hosts: files\n")] {
        fs::write(etc.join(name), text)?;
    }
    let bind =
        format!("for file in hosts nsswitch.conf; do mount --bind {}/$file /etc/$file; done", etc.display());
    Ok(Init::install(pod).through(format!(r#"{bind}; RESOLV_MULTI=on exec "$@""#)))
}

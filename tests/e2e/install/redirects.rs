//! What a pod has asked to intercept besides its apiserver arrives at the agent's ports.

use std::net::{Ipv6Addr, SocketAddr};

use ctrlmesh_api::resource::{WebhookSpec, keys};
use ctrlmesh_pod::installation::{EGRESS_PORT, WEBHOOK_PORT};
use ctrlmesh_tests::{Backend, Cluster, NODE, Result, SECRETS, on_each_backend, within};
use tokio::net::TcpStream;

on_each_backend!(an_outbound_port_is_redirected_with_its_destination, the_webhook_port_is_taken);

async fn an_outbound_port_is_redirected_with_its_destination(backend: Backend) -> Result<()> {
    let pod = Cluster::shared().await?.pod(backend).annotation(keys::EGRESS_PORTS, "80").install().await?;
    for (ip, loopback) in NODE.both().into_iter().zip(["127.0.0.1", "::1"]) {
        let (address, agent) = (SocketAddr::new(ip, 80), SocketAddr::new(loopback.parse()?, EGRESS_PORT));
        let agent = pod.listen(agent).await?;
        ctrlmesh_init::expect_redirects(&agent)?;
        let client = pod.connect(address).await?;
        let (accepted, _) = within("the redirected connection", agent.accept()).await??;
        assert_eq!((client.peer_addr()?, ctrlmesh_init::dialled(&accepted)), (address, Some(address)));
        assert!(pod.connect(SocketAddr::new(loopback.parse()?, 80)).await.is_err(), "loopback is left alone");
    }
    Ok(())
}

async fn the_webhook_port_is_taken(backend: Backend) -> Result<()> {
    let webhook = WebhookSpec { cert_dir: format!("{SECRETS}/certs"), port: 9443 };
    let pod = Cluster::shared().await?.pod(backend).secret("certs", &[]).webhook(webhook).install().await?;
    let operator = pod.listen((Ipv6Addr::UNSPECIFIED, 9443).into()).await?;
    if backend == Backend::Ebpf {
        assert_eq!(operator.local_addr()?.port(), WEBHOOK_PORT, "so the agent can listen in its place");
        return Ok(());
    }
    let agent = pod.listen((Ipv6Addr::UNSPECIFIED, WEBHOOK_PORT).into()).await?;
    for ip in pod.addresses().both() {
        let caller = TcpStream::connect((ip, 9443)).await?;
        assert_eq!(within("the call", agent.accept()).await??.1.port(), caller.local_addr()?.port());
    }
    Ok(())
}

//! The TCP listeners of the health endpoints and of the webhooks.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpListener, TcpStream};

/// Listens on every address of both families, or of IPv4 where there is no IPv6.
pub async fn bind(port: u16) -> anyhow::Result<TcpListener> {
    let addresses: [SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    TcpListener::bind(addresses.as_slice()).await.with_context(|| format!("cannot listen on port {port}"))
}

/// Waits for the next connection, and retries if accepting fails.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Out of descriptors, most likely: trying again at once would spin.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

//! Listening sockets.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ctrlmesh_pod::installation::{EGRESS_PORT, InstallationRecord, PROXY_PORT};
use tokio::net::{TcpListener, TcpStream};
use tracing::warn;

pub const BACKLOG: i32 = 1024;

/// One port's sockets. They close with the last clone.
pub type PortListeners = Vec<Arc<TcpListener>>;

/// The ports on which a pod's traffic arrives, without the admin port. Those that it has no use for have no sockets.
#[derive(Clone)]
pub struct PodListeners {
    pub proxy: PortListeners,
    pub egress: PortListeners,
    pub webhook: PortListeners,
}

impl PodListeners {
    /// Takes each port from the `inherited` sockets, or else binds it.
    pub fn open(installation: &InstallationRecord, inherited: &PortListeners) -> anyhow::Result<Self> {
        let proxy = inherit(inherited, PROXY_PORT, on_loopback)?;
        let egress =
            installation.intercepts.uses_egress_port().then(|| inherit(inherited, EGRESS_PORT, on_loopback));
        let egress = egress.transpose()?.unwrap_or_default();
        egress.iter().try_for_each(ctrlmesh_init::expect_redirects)?;
        let webhook = installation.webhook_ports().map(|ports| inherit(inherited, ports.agent, everywhere));
        Ok(Self { proxy, egress, webhook: webhook.transpose()?.unwrap_or_default() })
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<TcpListener>> {
        self.proxy.iter().chain(&self.egress).chain(&self.webhook)
    }
}

/// Those of the `inherited` sockets that have `port`, or else what `bind` makes of it.
pub fn inherit(
    inherited: &PortListeners,
    port: u16,
    bind: fn(u16) -> anyhow::Result<PortListeners>,
) -> anyhow::Result<PortListeners> {
    let has_port = |it: &&Arc<TcpListener>| it.local_addr().is_ok_and(|address| address.port() == port);
    let kept: PortListeners = inherited.iter().filter(has_port).cloned().collect();
    if kept.is_empty() { bind(port) } else { Ok(kept) }
}

pub fn on_loopback(port: u16) -> anyhow::Result<PortListeners> {
    bind((Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into())
}

pub fn everywhere(port: u16) -> anyhow::Result<PortListeners> {
    bind((Ipv4Addr::UNSPECIFIED, port).into(), (Ipv6Addr::UNSPECIFIED, port).into())
}

/// Listens on an IPv4 address and, unless the pod has no IPv6, on an IPv6 one.
fn bind(v4: SocketAddr, v6: SocketAddr) -> anyhow::Result<PortListeners> {
    let mut listeners = Vec::new();
    for address in [v4, v6] {
        match bind_one(address) {
            Ok(listener) => listeners.push(Arc::new(listener)),
            Err(error) if address.is_ipv6() && lacks_ipv6(&error) => {}
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => anyhow::bail!(
                "cannot listen on {address}: the port is in use; stop the other agent, or move the program that has it"
            ),
            Err(error) => anyhow::bail!("cannot listen on {address}: {error}"),
        }
    }
    Ok(listeners)
}

fn bind_one(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = crate::socket::open(address)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this; without it a small watch event waits for the previous one's ACK.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

fn lacks_ipv6(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::AddrNotAvailable || error.raw_os_error() == Some(nix::libc::EAFNOSUPPORT)
}

/// The next connection. Running out of descriptors is waited out.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

//! Proves, with real connections, that the redirected addresses lead to the agent's ports.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ctrlmesh_pod::installation::{
    AGENT_UID, ApiserverEndpoint, EGRESS_PORT, InstallationRecord, PROXY_PORT, RedirectBackend, WEBHOOK_PORT,
};
use ctrlmesh_pod::intercept::Redirects;
use socket2::{Domain, Socket, Type};

use crate::apiserver::is_routable;
use crate::original_destination;
use crate::socket_table::{self, TcpSocketEntry, canonical};

/// A redirected connection never leaves the kernel, so it is made at once.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Under traffic one try can mislead: the socket table may skip an entry, and NAT may change a source port.
const ATTEMPTS: usize = 3;

/// Dials every endpoint, from every kind of socket that can reach it. Sends no data.
pub fn confirm(apiserver: &[ApiserverEndpoint]) -> Result<()> {
    apiserver.iter().try_for_each(|endpoint| reach(endpoint.address, PROXY_PORT))
}

/// Probes everything that `installation` redirects.
pub fn confirm_all(installation: &InstallationRecord) -> Result<()> {
    confirm(&installation.apiserver)?;
    confirm_redirects(&installation.redirects)?;
    match installation.redirects.webhook {
        // Under iptables, only a connection from outside the pod could test the webhook's redirect.
        Some(port) if installation.backend == RedirectBackend::Ebpf => confirm_webhook_moved(port),
        _ => Ok(()),
    }
}

/// Probes the outbound connections among `redirects`.
pub fn confirm_redirects(redirects: &Redirects) -> Result<()> {
    // A cluster that the pod has no route to must not keep it from the others.
    let exact = redirects.addresses.iter().copied().filter(is_routable);
    let ends_of_range = [1, u16::MAX].into_iter().filter(|_| redirects.all_ports);
    exact
        .chain(redirects.ports.iter().copied().chain(ends_of_range).flat_map(outside_addresses))
        .try_for_each(|it| reach(it, EGRESS_PORT))
}

/// The outside hosts that are probed. They are reserved for documentation, so a probe that escapes reaches nobody.
pub const PROBED_HOSTS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1))];

/// Returns `port` on an outside host, in each family that the pod has a route for.
pub fn outside_addresses(port: u16) -> impl Iterator<Item = SocketAddr> {
    PROBED_HOSTS.into_iter().map(move |ip| SocketAddr::new(ip, port)).filter(is_routable)
}

/// Proves that a socket which binds the webhook's `port` is moved to [`WEBHOOK_PORT`].
fn confirm_webhook_moved(port: u16) -> Result<()> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    match socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()) {
        // The operator is running.
        Err(error) if error.kind() == ErrorKind::AddrInUse => Ok(()),
        bound => {
            bound.with_context(|| format!("cannot probe the webhook's port {port}"))?;
            let is_moved = socket.local_addr()?.as_socket().is_some_and(|it| it.port() == WEBHOOK_PORT);
            is_moved
                .then_some(())
                .with_context(|| format!("a probe on the webhook's port {port} was not moved aside"))
        }
    }
}

/// Proves that `address` leads to the agent's `port`.
fn reach(address: SocketAddr, port: u16) -> Result<()> {
    let loopback: IpAddr =
        if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    let agent = SocketAddr::new(loopback, port);
    let listener = listen_unless_agent_does(agent)?;
    listener.iter().try_for_each(original_destination::expect_redirects)?;
    dial(address, agent, listener.as_ref())?;
    // Java reaches IPv4 servers through IPv6 sockets, wherever the kernel has those.
    if let IpAddr::V4(ip) = address.ip()
        && Socket::new(Domain::IPV6, Type::STREAM, None).is_ok()
    {
        dial(SocketAddr::new(ip.to_ipv6_mapped().into(), address.port()), agent, listener.as_ref())?;
    }
    Ok(())
}

/// Listens on the agent's address, unless the agent already does.
fn listen_unless_agent_does(agent: SocketAddr) -> Result<Option<TcpListener>> {
    match TcpListener::bind(agent) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            let is_holder = |entry: &TcpSocketEntry| {
                entry.listening
                    && entry.local.port() == agent.port()
                    && (entry.local.ip() == agent.ip() || entry.local.ip().is_unspecified())
            };
            match socket_table::read()?.into_iter().find(is_holder) {
                Some(TcpSocketEntry { uid, .. }) if uid != AGENT_UID => bail!(
                    "{agent} is in use by uid {uid}, which is not the agent's ({AGENT_UID}); \
                     move that server to another port"
                ),
                _ => Ok(None),
            }
        }
        listener => {
            Ok(Some(listener.with_context(|| format!("cannot listen on the agent's address {agent}"))?))
        }
    }
}

/// Accepts the connection from `own`, if it waits at `listener`. That spares reading the socket table, which takes the
/// kernel 10 ms or more.
fn arrival(listener: &TcpListener, own: Option<SocketAddr>) -> Option<TcpStream> {
    listener.set_nonblocking(true).ok()?;
    listener.accept().ok().filter(|(_, peer)| Some(*peer) == own).map(|(stream, _)| stream)
}

fn dial(target: SocketAddr, agent: SocketAddr, listener: Option<&TcpListener>) -> Result<()> {
    let mut attempts_left = ATTEMPTS;
    loop {
        let socket = open(target).with_context(|| format!("cannot open a socket to probe {target}"))?;
        let outcome = socket.connect_timeout(&target.into(), TIMEOUT);
        let own = socket.local_addr()?.as_socket().map(canonical);
        if let Some(arrived) =
            listener.filter(|_| outcome.is_ok()).and_then(|listener| arrival(listener, own))
        {
            ensure!(
                agent.port() != EGRESS_PORT
                    || original_destination::dialled(&arrived) == Some(canonical(target)),
                "a probe connection to {target} was redirected, but does not say where it was going"
            );
            return Ok(());
        }
        let table = socket_table::read()?;
        if outcome.is_ok() && table.iter().any(|entry| entry.local == agent && Some(entry.remote) == own) {
            return Ok(());
        }
        attempts_left -= 1;
        if outcome.is_err() || attempts_left == 0 {
            let inode = nix::sys::stat::fstat(&socket)?.st_ino;
            let went_to = table.iter().find(|entry| entry.inode == inode).map(|entry| entry.remote);
            let detour = went_to.filter(|address| ![canonical(target), agent].contains(address));
            bail!("a probe connection to {target} was not redirected: {}", cause(detour, outcome));
        }
    }
}

fn cause(detour: Option<SocketAddr>, outcome: io::Result<()>) -> String {
    let suspects = "another cgroup connect program or NAT rule may have taken it first";
    match (detour, outcome) {
        (Some(other), _) => format!(
            "another cgroup connect program (a socket load balancer?) sent it to {other} first; \
             have that program skip this pod (in Cilium, set socketLB.hostNamespaceOnly), or add --apiserver {other}"
        ),
        (None, Err(error)) if error.kind() == ErrorKind::NetworkUnreachable => {
            "the pod has no route to it".into()
        }
        (None, Err(error)) => format!("{error}; {suspects}"),
        (None, Ok(())) => format!("it reached another server; {suspects}"),
    }
}

fn open(target: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(target), Type::STREAM, None)?;
    if target.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    Ok(socket)
}

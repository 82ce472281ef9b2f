//! Proves, with real connections, that the apiserver's addresses lead to the agent's port.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ctrlmesh_api::installation::{AGENT_UID, Endpoint, PROXY_PORT};
use socket2::{Domain, Socket, Type};

use crate::socket_table::{self, Entry, canonical};

/// A redirected connection never leaves the kernel, so it is made at once.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Under traffic one try can mislead: the socket table may skip an entry, and NAT may change a source port.
const ATTEMPTS: usize = 3;

/// Dials every endpoint, from every kind of socket that can reach it. Sends no data.
pub fn confirm(apiserver: &[Endpoint]) -> Result<()> {
    for Endpoint { address, .. } in apiserver {
        let loopback: IpAddr =
            if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
        let agent = SocketAddr::new(loopback, PROXY_PORT);
        let listener = stand_in_for(agent)?;
        dial(*address, agent, listener.as_ref())?;
        // Java reaches IPv4 servers through IPv6 sockets, wherever the kernel has those.
        if let IpAddr::V4(ip) = address.ip()
            && Socket::new(Domain::IPV6, Type::STREAM, None).is_ok()
        {
            dial(SocketAddr::new(ip.to_ipv6_mapped().into(), address.port()), agent, listener.as_ref())?;
        }
    }
    Ok(())
}

/// Listens on the agent's address, unless the agent already does.
fn stand_in_for(agent: SocketAddr) -> Result<Option<TcpListener>> {
    match TcpListener::bind(agent) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            let is_holder = |entry: &Entry| {
                entry.listening
                    && entry.local.port() == agent.port()
                    && (entry.local.ip() == agent.ip() || entry.local.ip().is_unspecified())
            };
            match socket_table::read()?.into_iter().find(is_holder) {
                Some(Entry { uid, .. }) if uid != AGENT_UID => bail!(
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

/// Whether a connection from `own` waits at `listener`. Reading the socket table takes the kernel 10 ms or more.
fn has_arrived(listener: &TcpListener, own: Option<SocketAddr>) -> bool {
    listener.set_nonblocking(true).is_ok() && listener.accept().is_ok_and(|(_, peer)| Some(peer) == own)
}

fn dial(target: SocketAddr, agent: SocketAddr, listener: Option<&TcpListener>) -> Result<()> {
    let mut attempts_left = ATTEMPTS;
    loop {
        let socket = open(target).with_context(|| format!("cannot open a socket to probe {target}"))?;
        let outcome = socket.connect_timeout(&target.into(), TIMEOUT);
        let own = socket.local_addr()?.as_socket().map(canonical);
        if outcome.is_ok() && listener.is_some_and(|listener| has_arrived(listener, own)) {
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
             have that program skip this pod, or add --apiserver {other}"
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

//! Makes sockets that are known as the agent's.

use std::io;
use std::net::SocketAddr;

use ctrlmesh_pod::installation::AGENT_UID;
use nix::unistd::{Uid, geteuid, setfsuid};
use socket2::{Domain, Socket, Type};

/// A TCP socket for `address`, in the calling thread's network namespace.
///
/// The iptables redirect and the probe tell the agent by a socket's owner, so a node's agent, which is root, lends
/// this thread the agent's uid for the one call. The eBPF redirect never sees it: it is outside the pod's cgroup.
pub fn open(address: SocketAddr) -> io::Result<Socket> {
    let own = geteuid().is_root().then(|| setfsuid(Uid::from_raw(AGENT_UID)));
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None);
    if own.is_some_and(|own| setfsuid(own).as_raw() != AGENT_UID) {
        return Err(io::Error::other(format!("run as uid {AGENT_UID}, or as root with CAP_SETUID")));
    }
    socket
}

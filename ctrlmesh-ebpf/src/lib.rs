//! What the kernel programs and their loader agree on.
//!
//! These types cross the kernel boundary as bytes, so they are `repr(C)` with no implicit padding.

#![no_std]

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

/// The name of the hash map from [`Destination`] to [`Route`].
pub const ROUTES_MAP: &str = "ROUTES";
/// The name of the hash map from a socket's cookie to that of its network namespace.
pub const NAMESPACES_MAP: &str = "NAMESPACES";

/// A TCP address as one network namespace dials it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Destination {
    /// The namespace's cookie. The kernel never gives it to another namespace.
    pub netns: u64,
    /// The IPv6 or IPv4-mapped address, in network byte order.
    pub ip: [u32; 4],
    /// The port, as [`port_field`] encodes it.
    pub port: u32,
    /// [`Self::EXACT`], [`Self::ANY_ADDRESS`] or [`Self::LISTENER`]. But for the first, the address is zero.
    pub kind: u32,
}

impl Destination {
    /// Connections to this very address.
    pub const EXACT: u32 = 0;
    /// Connections to this port, on any address but the pod's loopback.
    pub const ANY_ADDRESS: u32 = 1;
    /// No connection, but a socket that is bound to this port.
    pub const LISTENER: u32 = 2;

    /// The key of this `kind` for `port`.
    pub fn of_port(netns: u64, kind: u32, port: u16) -> Self {
        Self { netns, ip: [0; 4], port: port_field(port), kind }
    }

    /// The key for `address` in the namespace whose cookie is `netns`.
    pub fn new(netns: u64, address: SocketAddr) -> Self {
        let bits = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
            IpAddr::V6(ip) => ip.to_bits(),
        };
        let ip = [96, 64, 32, 0].map(|shift| ((bits >> shift) as u32).to_be());
        Self { netns, ip, port: port_field(address.port()), kind: Self::EXACT }
    }
}

/// What happens to a connection to a [`Destination`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Route {
    /// The port that it gets instead, as [`port_field`] encodes it.
    pub port: u32,
    /// The user whose connections are left alone.
    pub exempt_uid: u32,
    /// A second such user: that of a service mesh's proxy, or [`NO_UID`].
    pub mesh_proxy_uid: u32,
}

/// The last uid, which no process can have.
pub const NO_UID: u32 = u32::MAX;

/// The first two bytes of the TCP option in which a redirected SYN says where it was going: an experimental kind,
/// and the length. The port and the IPv6 or IPv4-mapped address follow. That fills the room that Linux leaves.
pub const DIALLED_OPTION: [u8; 2] = [253, 20];

/// Where a connection was going, by its SYN as `TCP_SAVED_SYN` gives that: the IP header, then the TCP header.
pub fn dialled(syn: &[u8]) -> Option<SocketAddr> {
    const NO_OPERATION: u8 = 1;
    let first = *syn.first()?;
    let tcp = syn.get(if first >> 4 == 4 { usize::from(first & 0xf) * 4 } else { 40 }..)?;
    let mut options = tcp.get(20..usize::from(tcp.get(12)? >> 4) * 4)?;
    loop {
        if let Some(rest) = options.strip_prefix(&DIALLED_OPTION) {
            let (port, rest) = rest.split_first_chunk()?;
            let ip = Ipv6Addr::from(*rest.first_chunk()?).to_canonical();
            return Some(SocketAddr::new(ip, u16::from_be_bytes(*port)));
        }
        options = match *options {
            [NO_OPERATION, ..] => options.get(1..)?,
            [2..=255, length @ 2..=255, ..] => options.get(usize::from(length)..)?,
            _ => return None,
        };
    }
}

/// A port as the kernel's `bpf_sock_addr.user_port` holds it.
pub const fn port_field(port: u16) -> u32 {
    port.to_be() as u32
}

//! What the kernel programs and their loader agree on.
//!
//! These types cross the kernel boundary as bytes, so they are `repr(C)` with no implicit padding.

#![no_std]

use core::net::{IpAddr, SocketAddr};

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
    /// Zero: every byte of a key is hashed.
    pub padding: u32,
}

impl Destination {
    /// The key for `address` in the namespace whose cookie is `netns`.
    pub fn new(netns: u64, address: SocketAddr) -> Self {
        let bits = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
            IpAddr::V6(ip) => ip.to_bits(),
        };
        let ip = [96, 64, 32, 0].map(|shift| ((bits >> shift) as u32).to_be());
        Self { netns, ip, port: port_field(address.port()), padding: 0 }
    }
}

/// What happens to a connection to a [`Destination`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Route {
    /// The loopback port that it goes to instead, as [`port_field`] encodes it.
    pub port: u32,
    /// The user whose connections are left alone.
    pub exempt_uid: u32,
}

/// A port as the kernel's `bpf_sock_addr.user_port` holds it.
pub const fn port_field(port: u16) -> u32 {
    port.to_be() as u32
}

//! The kernel's list of TCP sockets. It shows where a connection really went, which `getpeername` hides.

use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result};

/// One socket. IPv4-mapped addresses are given as IPv4.
#[derive(Debug, PartialEq, Eq)]
pub struct TcpSocketEntry {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub listening: bool,
    pub uid: u32,
    pub inode: u64,
}

/// The sockets of the calling thread's network namespace.
pub fn read() -> Result<Vec<TcpSocketEntry>> {
    let mut entries = Vec::new();
    for path in ["/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"] {
        match fs::read_to_string(path) {
            // A kernel without IPv6 has no such table.
            Err(error) if error.kind() == ErrorKind::NotFound && path.ends_with('6') => {}
            table => entries
                .extend(table.with_context(|| format!("cannot read {path}"))?.lines().filter_map(parse)),
        }
    }
    Ok(entries)
}

fn parse(line: &str) -> Option<TcpSocketEntry> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [_, local, remote, state, _, _, _, uid, _, inode, ..] = fields[..] else { return None };
    Some(TcpSocketEntry {
        local: address(local)?,
        remote: address(remote)?,
        listening: state == "0A",
        uid: uid.parse().ok()?,
        inode: inode.parse().ok()?,
    })
}

/// The kernel prints an address as 32-bit words in the machine's own byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let words = u128::from_str_radix(ip, 16).ok()?;
    let word = |shift: u32| u32::from_be((words >> shift) as u32);
    let ip: IpAddr = if ip.len() == 8 {
        Ipv4Addr::from_bits(word(0)).into()
    } else {
        Ipv6Addr::from_bits([96, 64, 32, 0].iter().map(|&shift| u128::from(word(shift)) << shift).sum())
            .into()
    };
    Some(canonical(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?)))
}

/// Writes an IPv4-mapped address as IPv4, as a [`TcpSocketEntry`] has it.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

//! Finds where a redirected connection was going. The agent can ask this with no privilege, under either backend.

#![expect(unsafe_code, reason = "no safe wrapper has these socket options")]

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};

use ctrlmesh_pod::installation::EGRESS_PORT;
use nix::errno::Errno;
use nix::libc;
use socket2::SockRef;

/// An IP header and a TCP header, each with all its options.
const SYN_BYTES: usize = 128;

/// Has the kernel keep the SYN of each connection to `listener`, since the eBPF programs write the original destination
/// there.
pub fn expect_redirects(listener: &impl AsFd) -> io::Result<()> {
    let (socket, on): (_, libc::c_int) = (listener.as_fd().as_raw_fd(), 1);
    let length = size_of_val(&on) as libc::socklen_t;
    // SAFETY: the option takes an integer, and the length is that integer's.
    let result = unsafe {
        libc::setsockopt(socket, libc::IPPROTO_TCP, libc::TCP_SAVE_SYN, (&raw const on).cast(), length)
    };
    Ok(Errno::result(result).map(drop)?)
}

/// Returns the address that the client of a newly accepted connection dialled. `None` if that was the agent's own port.
pub fn dialled(stream: &impl AsFd) -> Option<SocketAddr> {
    let by_nat = || {
        let socket = SockRef::from(stream);
        let is_v4 = socket.local_addr().ok()?.is_ipv4();
        if is_v4 { socket.original_dst_v4() } else { socket.original_dst_v6() }.ok()?.as_socket()
    };
    let address = by_syn(stream).or_else(by_nat).map(crate::socket_table::canonical);
    address.filter(|it| !(it.ip().is_loopback() && it.port() == EGRESS_PORT))
}

fn by_syn(stream: &impl AsFd) -> Option<SocketAddr> {
    let (socket, mut syn, mut length) =
        (stream.as_fd().as_raw_fd(), [0; SYN_BYTES], SYN_BYTES as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `syn`.
    let result = unsafe {
        libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_SAVED_SYN, syn.as_mut_ptr().cast(), &mut length)
    };
    Errno::result(result).ok()?;
    ctrlmesh_ebpf::dialled(syn.get(..length as usize)?)
}

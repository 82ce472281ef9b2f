//! Asks the kernel whether the operator is listening. A connection would put an error in the operator's log each time,
//! and `/proc/net/tcp` takes 10 ms.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::libc::{AF_INET, AF_INET6, IPPROTO_TCP, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE};
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const LISTENING: u32 = 1 << 10;
/// An `nlmsghdr` and an `inet_diag_req_v2`.
const REQUEST_BYTES: usize = 16 + 56;
/// Where the socket's own address is in an `nlmsghdr` and an `inet_diag_msg`.
const ADDRESS_AT: usize = 16 + 8;

/// An address on which something in this network namespace listens on `port`. If the kernel cannot say, something is
/// taken to listen everywhere.
pub fn find(port: u16) -> Option<SocketAddr> {
    let found = [AF_INET, AF_INET6].map(|family| ask(family as u8, port));
    let ip = match found {
        [Ok(Some(ip)), _] | [_, Ok(Some(ip))] => ip,
        [Err(_), _] => Ipv4Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    Some(SocketAddr::new(ip.to_canonical(), port))
}

fn ask(family: u8, port: u16) -> nix::Result<Option<IpAddr>> {
    let mut request = [
        &(REQUEST_BYTES as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((NLM_F_REQUEST | NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        &[family, IPPROTO_TCP as u8, 0, 0],
        &LISTENING.to_ne_bytes(),
        &port.to_be_bytes(),
    ]
    .concat();
    request.resize(REQUEST_BYTES, 0);
    let kernel = socket(
        AddressFamily::Netlink,
        SockType::Datagram,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkSockDiag,
    )?;
    send(kernel.as_raw_fd(), &request, MsgFlags::empty())?;
    // The kernel has answered by now. The start of its first message is enough.
    let mut reply = [0; 64];
    recv(kernel.as_raw_fd(), &mut reply, MsgFlags::MSG_DONTWAIT)?;
    let (address, first_word) = (&reply[ADDRESS_AT..], &reply[16..20]);
    match u16::from_ne_bytes([reply[4], reply[5]]) {
        SOCK_DIAG_BY_FAMILY if family == AF_INET as u8 => {
            Ok(address.first_chunk::<4>().copied().map(IpAddr::from))
        }
        SOCK_DIAG_BY_FAMILY => Ok(address.first_chunk::<16>().copied().map(IpAddr::from)),
        kind if kind == NLMSG_DONE as u16 && first_word == [0; 4] => Ok(None),
        _ => Err(nix::Error::EPROTONOSUPPORT),
    }
}

//! Learns the cookie by which the kernel programs know a network namespace.

use std::fs::File;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::HashMap;
use aya::programs::{CgroupAttachMode, CgroupSockAddr, ProgramError};
use ctrlmesh_ebpf::NAMESPACES_MAP;
use ctrlmesh_pod::installation::PROXY_PORT;
use nix::errno::Errno;
use nix::libc::{SO_COOKIE, SO_NETNS_COOKIE};

use super::{programs, syscall};
use crate::capability::{self, BPF, NET_ADMIN};
use crate::cgroup;

/// The cookie of the calling thread's network namespace. `pod` is the pod's cgroup.
pub fn cookie(pod: &Path) -> Result<u64> {
    match syscall::cookie(&UnixDatagram::unbound()?, SO_NETNS_COOKIE) {
        Err(Errno::ENOPROTOOPT) => cookie_from_program(pod),
        cookie => cookie.context("cannot identify the network namespace"),
    }
}

/// Before Linux 5.14 only a program can tell, and only of a socket in its cgroup. So one is attached to the
/// caller's own cgroup for the length of one `connect`, by a link that cannot outlive the process.
fn cookie_from_program(pod: &Path) -> Result<u64> {
    capability::require(&[BPF, NET_ADMIN])?;
    let own = cgroup::own_cgroup_in_tree_of(pod).with_context(|| {
        format!(
            "cannot find this process in the cgroup tree of {}, as Linux before 5.14 needs",
            pod.display()
        )
    })?;
    let mut object = programs::open(1)?;
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    let key = syscall::cookie(&socket, SO_COOKIE)?;
    HashMap::try_from(programs::map(&mut object, NAMESPACES_MAP)?)?.insert(key, 0_u64, 0)?;

    let attached = <&mut CgroupSockAddr>::try_from(programs::verify(&mut object, "identify")?)?
        .attach(File::open(own)?, CgroupAttachMode::Single);
    attached.map_err(|error| match error {
        ProgramError::SyscallError(call) if let Some(errno) = call.io_error.raw_os_error() => {
            anyhow!("cannot attach to connect4: {}", programs::why_not_attached(Errno::from_raw(errno)))
        }
        other => other.into(),
    })?;
    // This sends nothing. Whatever comes of it, the program has run.
    let _ = socket.connect((Ipv4Addr::LOCALHOST, PROXY_PORT));

    let cookie: u64 = HashMap::try_from(programs::map(&mut object, NAMESPACES_MAP)?)?.get(&key, 0)?;
    ensure!(cookie != 0, "the kernel did not run the program that identifies the network namespace");
    Ok(cookie)
}

//! Lists a cgroup's eBPF programs, and attaches one as another tool on the node would.

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::libc;

const PROG_LOAD: i32 = 5;
const PROG_ATTACH: i32 = 8;
const PROG_GET_NEXT_ID: i32 = 11;
const PROG_QUERY: i32 = 16;
const TYPE_SOCK_ADDR: u32 = 18;
const CONNECT4: u32 = 10;
/// `connect4`, `connect6`, `getpeername4` and `getpeername6`.
const HOOKS: [u32; 4] = [CONNECT4, 11, 29, 30];

/// How a program shares its hook with those of the cgroups below.
#[derive(Clone, Copy)]
pub enum AttachMode {
    /// The cgroups below can have no program on that hook.
    Exclusive = 0,
    /// The programs of the cgroups below run too.
    Multi = 2,
}

/// The ids of the socket-address programs on `cgroup` itself. On cgroup v1 there are none.
pub fn attached(cgroup: &Path) -> Result<Vec<u32>> {
    if !crate::sandbox::has_cgroup2() {
        return Ok(Vec::new());
    }
    let (cgroup, mut all) = (File::open(cgroup)?, Vec::new());
    for hook in HOOKS {
        let mut ids = [0_u32; 64];
        let [low, high] = words(ids.as_mut_ptr());
        let (_, reply) = bpf(PROG_QUERY, &[cgroup.as_raw_fd() as u32, hook, 0, 0, low, high, 64])?;
        all.extend(&ids[..reply[6] as usize]);
    }
    Ok(all)
}

/// Whether the kernel still has this program.
pub fn is_loaded(id: u32) -> bool {
    bpf(PROG_GET_NEXT_ID, &[id - 1]).is_ok_and(|(_, reply)| reply[1] == id)
}

/// Attaches a socket load balancer, as some CNIs have: a `connect4` program that sends `service` to `backend`.
pub fn balance(cgroup: &Path, sharing: AttachMode, service: SocketAddr, backend: SocketAddr) -> Result<()> {
    let (IpAddr::V4(from), IpAddr::V4(to)) = (service.ip(), backend.ip()) else { bail!("IPv4 only") };
    let instruction = |code: u8, registers: u8, offset: u16, value: u32| {
        u64::from(code) | u64::from(registers) << 8 | u64::from(offset) << 16 | u64::from(value) << 32
    };
    let program = [
        instruction(0x61, 0x12, 4, 0),                      // r2 = ctx.user_ip4
        instruction(0x56, 0x02, 4, from.to_bits().to_be()), // unless r2 is the service, skip 4
        instruction(0xb4, 0x02, 0, to.to_bits().to_be()),
        instruction(0x63, 0x21, 4, 0), // ctx.user_ip4 = r2
        instruction(0xb4, 0x02, 0, backend.port().to_be().into()),
        instruction(0x63, 0x21, 24, 0), // ctx.user_port = r2
        instruction(0xb7, 0x00, 0, 1),  // allow
        instruction(0x95, 0x00, 0, 0),
    ];
    let mut load = [0; 18];
    load[..2].copy_from_slice(&[TYPE_SOCK_ADDR, program.len() as u32]);
    load[2..6].copy_from_slice(&[words(program.as_ptr()), words(c"Apache-2.0".as_ptr())].concat());
    load[17] = CONNECT4;
    let (program, _) = bpf(PROG_LOAD, &load)?;
    let cgroup = File::open(cgroup)?;
    bpf(PROG_ATTACH, &[cgroup.as_raw_fd() as u32, program as u32, CONNECT4, sharing as u32])?;
    Ok(nix::unistd::close(program)?)
}

fn words<T>(pointer: *const T) -> [u32; 2] {
    let address = pointer.expose_provenance() as u64;
    [address as u32, (address >> 32) as u32]
}

/// Calls `bpf(2)` with a `bpf_attr` that starts with `fields`. Returns the result and the `bpf_attr`.
#[expect(unsafe_code, reason = "the tests ask the kernel directly")]
fn bpf(command: i32, fields: &[u32]) -> nix::Result<(i32, [u32; 20])> {
    let mut attr = [0; 20];
    attr[..fields.len()].copy_from_slice(fields);
    // SAFETY: the size is `attr`'s own, and the callers above keep what it points to alive.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_mut_ptr(), size_of_val(&attr)) };
    Ok((Errno::result(result)? as i32, attr))
}

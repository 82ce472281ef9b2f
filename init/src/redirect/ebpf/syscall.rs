//! The kernel calls that aya does not offer.
//!
//! aya attaches through links, which end with the process or, if pinned, outlive the pod. What
//! `BPF_PROG_ATTACH` attaches belongs to the cgroup, and is freed with it.

#![expect(unsafe_code, reason = "no safe wrapper has these system calls")]

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use ctrlmesh_pod::intercept::Redirects;
use nix::errno::Errno;
use nix::libc;

const BPF_PROG_ATTACH: libc::c_int = 8;
const BPF_PROG_DETACH: libc::c_int = 9;
const BPF_PROG_GET_FD_BY_ID: libc::c_int = 13;
const BPF_PROG_QUERY: libc::c_int = 16;
const BPF_F_ALLOW_MULTI: u32 = 2;
/// The most programs that one hook of one cgroup can have.
const BPF_CGROUP_MAX_PROGS: usize = 64;

/// A point at which a cgroup runs eBPF programs. It has the name of our program for it.
#[derive(Clone, Copy)]
pub struct CgroupHook {
    pub name: &'static str,
    attach_type: u32,
}

impl CgroupHook {
    /// All hooks, in the order of the state directory's record. Every pod needs the first four.
    pub const ALL: [Self; 7] = [
        Self { name: "getpeername4", attach_type: 29 },
        Self { name: "getpeername6", attach_type: 30 },
        Self { name: "connect4", attach_type: 10 },
        Self { name: "connect6", attach_type: 11 },
        Self { name: "announce", attach_type: 3 },
        Self { name: "bind4", attach_type: 8 },
        Self { name: "bind6", attach_type: 9 },
    ];

    /// Returns the hooks that a pod with these `redirects` needs, in the order of attachment. The `connect` hooks come
    /// last, so that nothing is redirected before the other programs are in place.
    pub fn needed(redirects: &Redirects) -> Vec<Self> {
        let is_needed = |hook: &Self| match hook.name {
            "announce" => redirects.has_outbound(),
            "bind4" | "bind6" => redirects.webhook.is_some(),
            _ => true,
        };
        let mut needed: Vec<_> = Self::ALL.into_iter().filter(is_needed).collect();
        needed.sort_by_key(|hook| hook.name.starts_with("connect"));
        needed
    }
}

#[repr(C)]
struct AttachRequest {
    cgroup: RawFd,
    program: RawFd,
    attach_type: u32,
    flags: u32,
}

#[repr(C)]
#[derive(Default)]
struct QueryRequest {
    cgroup: RawFd,
    attach_type: u32,
    query_flags: u32,
    attach_flags: u32,
    ids: u64,
    count: u32,
    /// Newer kernels write a revision into the later fields, whatever size the caller gave.
    rest: [u32; 9],
}

/// Adds `program` to the cgroup's own, beside any others.
pub fn attach(cgroup: &File, hook: CgroupHook, program: BorrowedFd) -> nix::Result<()> {
    change(BPF_PROG_ATTACH, cgroup, hook, program, BPF_F_ALLOW_MULTI)
}

pub fn detach(cgroup: &File, hook: CgroupHook, program: BorrowedFd) -> nix::Result<()> {
    change(BPF_PROG_DETACH, cgroup, hook, program, 0)
}

fn change(
    command: libc::c_int,
    cgroup: &File,
    hook: CgroupHook,
    program: BorrowedFd,
    flags: u32,
) -> nix::Result<()> {
    let (cgroup, program) = (cgroup.as_raw_fd(), program.as_raw_fd());
    // SAFETY: both commands take this layout, which holds no pointer.
    unsafe { bpf(command, &mut AttachRequest { cgroup, program, attach_type: hook.attach_type, flags }) }
        .map(drop)
}

/// The ids of the programs that are attached to the cgroup itself.
pub fn query(cgroup: &File, hook: CgroupHook) -> nix::Result<Vec<u32>> {
    let mut ids = vec![0; BPF_CGROUP_MAX_PROGS];
    let mut request = QueryRequest {
        cgroup: cgroup.as_raw_fd(),
        attach_type: hook.attach_type,
        ids: ids.as_mut_ptr() as u64,
        count: ids.len() as u32,
        ..QueryRequest::default()
    };
    // SAFETY: the command takes this layout, and writes at most `count` ids.
    unsafe { bpf(BPF_PROG_QUERY, &mut request) }?;
    ids.truncate(request.count as usize);
    Ok(ids)
}

pub fn open_program(mut id: u32) -> nix::Result<OwnedFd> {
    // SAFETY: the command takes an id, and returns a new descriptor that nothing else owns.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(BPF_PROG_GET_FD_BY_ID, &mut id)? as RawFd)) }
}

/// # Safety
/// `request` must be the start of the `bpf_attr` that `command` takes, with valid pointers.
unsafe fn bpf<T>(command: libc::c_int, request: &mut T) -> nix::Result<libc::c_long> {
    // SAFETY: the caller vouches for the contents, and the size is the request's own.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, command, std::ptr::from_mut(request), size_of::<T>())
    })
}

/// The value of `SO_COOKIE` or `SO_NETNS_COOKIE`.
pub fn cookie(socket: &impl AsRawFd, option: libc::c_int) -> nix::Result<u64> {
    let (mut cookie, mut length) = (0_u64, size_of::<u64>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `cookie`.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, (&raw mut cookie).cast(), &mut length)
    };
    Errno::result(result).map(|_| cookie)
}

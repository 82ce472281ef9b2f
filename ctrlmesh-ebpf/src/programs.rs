//! The cgroup socket-address programs.
//!
//! `connect4` and `connect6` send a routed destination to a loopback port, and note on the socket
//! where it was going. `getpeername4` and `getpeername6` answer from that note. `identify` serves the
//! loader, on kernels that have no other way to tell it a network namespace's cookie.
//!
//! Only a pod that asks for more gets the others. `announce` writes that note into the connection's SYN, where an agent
//! with no privilege can read it. `bind4` and `bind6` move the operator's webhook aside, so that the agent can have
//! its port.
//!
//! Each `connect` program has a twin that logs nothing, for a verifier that refuses aya-log's code.

#![no_std]
#![no_main]

use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::bindings::{
    BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB, BPF_SOCK_OPS_HDR_OPT_LEN_CB, BPF_SOCK_OPS_TCP_CONNECT_CB,
    BPF_SOCK_OPS_WRITE_HDR_OPT_CB, BPF_SOCK_OPS_WRITE_HDR_OPT_CB_FLAG, bpf_sock_addr,
};
use aya_ebpf::btf_maps::SkStorage;
use aya_ebpf::helpers::generated::{
    bpf_get_netns_cookie, bpf_get_socket_cookie, bpf_reserve_hdr_opt, bpf_sk_storage_get, bpf_store_hdr_opt,
};
use aya_ebpf::macros::{btf_map, cgroup_sock_addr, map, sock_ops};
use aya_ebpf::maps::HashMap;
use aya_ebpf::{
    EbpfContext,
    programs::{SockAddrContext, SockOpsContext},
};
use aya_log_ebpf::info;
use ctrlmesh_ebpf::{DIALLED_OPTION, Destination, Route};

/// The kernel's term for code under the GPL or, at the user's choice, another licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 26] = *b"GPL and additional rights\0";

/// The loader sets the size.
#[map]
static ROUTES: HashMap<Destination, Route> = HashMap::with_max_entries(1, 0);

/// Where each redirected socket was going. An entry is freed with its socket.
#[btf_map]
static DIALLED: SkStorage<Destination> = SkStorage::new();

/// The loader adds the socket that it asks about, and `identify` fills in the answer.
#[map]
static NAMESPACES: HashMap<u64, u64> = HashMap::with_max_entries(1, 0);

const ALLOW: i32 = 1;
const IPPROTO_TCP: u32 = 6;
const MAPPED_PREFIX: u32 = 0xffff_u32.to_be();
const LOOPBACK_V4: u32 = 0x7f00_0001_u32.to_be();
const LOOPBACK_V6: [u32; 4] = [0, 0, 0, 1_u32.to_be()];

/// Reads a field of the context.
macro_rules! get {
    ($ctx:expr, $($field:tt)+) => {
        // SAFETY: the kernel passes a valid context. The access is volatile because the verifier
        // rejects the merged or indirect accesses that the optimiser would otherwise make.
        unsafe { (&raw const (*$ctx.sock_addr).$($field)+).read_volatile() }
    };
}

/// Writes a field of the context.
macro_rules! set {
    ($ctx:expr, $value:expr => $($field:tt)+) => {{
        let (context, value): (*mut bpf_sock_addr, u32) = ($ctx.sock_addr, $value);
        // SAFETY: as for `get`; these hooks may write the address and the port.
        unsafe { (&raw mut (*context).$($field)+).write_volatile(value) }
    }};
}

#[cgroup_sock_addr(connect4)]
fn connect4(ctx: SockAddrContext) -> i32 {
    redirect4::<true>(&ctx)
}

#[cgroup_sock_addr(connect4)]
fn connect4_quiet(ctx: SockAddrContext) -> i32 {
    redirect4::<false>(&ctx)
}

#[cgroup_sock_addr(connect6)]
fn connect6(ctx: SockAddrContext) -> i32 {
    redirect6::<true>(&ctx)
}

#[cgroup_sock_addr(connect6)]
fn connect6_quiet(ctx: SockAddrContext) -> i32 {
    redirect6::<false>(&ctx)
}

#[inline(always)]
fn redirect4<const LOGS: bool>(ctx: &SockAddrContext) -> i32 {
    if divert::<LOGS>(ctx, [0, 0, MAPPED_PREFIX, get!(ctx, user_ip4)]) {
        set!(ctx, LOOPBACK_V4 => user_ip4);
    }
    ALLOW
}

#[inline(always)]
fn redirect6<const LOGS: bool>(ctx: &SockAddrContext) -> i32 {
    let ip = [get!(ctx, user_ip6[0]), get!(ctx, user_ip6[1]), get!(ctx, user_ip6[2]), get!(ctx, user_ip6[3])];
    if divert::<LOGS>(ctx, ip) {
        // A dual-stack socket that dials an IPv4 address stays on IPv4.
        if ip[0] == 0 && ip[1] == 0 && ip[2] == MAPPED_PREFIX {
            set!(ctx, LOOPBACK_V4 => user_ip6[3]);
        } else {
            set_ip6(ctx, &LOOPBACK_V6);
        }
    }
    ALLOW
}

#[cgroup_sock_addr(getpeername4)]
fn getpeername4(ctx: SockAddrContext) -> i32 {
    if let Some(dialled) = dialled(&ctx) {
        set!(ctx, dialled.ip[3] => user_ip4);
        set!(ctx, dialled.port => user_port);
    }
    ALLOW
}

#[cgroup_sock_addr(getpeername6)]
fn getpeername6(ctx: SockAddrContext) -> i32 {
    if let Some(dialled) = dialled(&ctx) {
        set_ip6(&ctx, &dialled.ip);
        set!(ctx, dialled.port => user_port);
    }
    ALLOW
}

#[cgroup_sock_addr(bind4)]
fn bind4(ctx: SockAddrContext) -> i32 {
    move_aside(&ctx)
}

#[cgroup_sock_addr(bind6)]
fn bind6(ctx: SockAddrContext) -> i32 {
    move_aside(&ctx)
}

#[inline(always)]
fn move_aside(ctx: &SockAddrContext) -> i32 {
    // SAFETY: the helper takes the program's own context.
    let (netns, mut place) = (unsafe { bpf_get_netns_cookie(ctx.as_ptr()) }, MaybeUninit::uninit());
    let listener = destination(&mut place, netns, [0; 4], get!(ctx, user_port), Destination::LISTENER);
    if get!(ctx, protocol) == IPPROTO_TCP
        && let Some(route) = route(listener)
        && ctx.uid() != route.exempt_uid
    {
        set!(ctx, route.port => user_port);
    }
    ALLOW
}

#[sock_ops]
fn announce(ctx: SockOpsContext) -> u32 {
    const WRITES_OPTIONS: u32 = BPF_SOCK_OPS_WRITE_HDR_OPT_CB_FLAG;
    let length = u32::from(DIALLED_OPTION[1]);
    let op = ctx.op();
    // SAFETY: the context is valid, and its socket is checked before it is used. The entry outlives the context.
    let dialled = unsafe {
        let socket = (&raw const (*ctx.ops).__bindgen_anon_2.sk).read_volatile();
        if socket.is_null() {
            return 1;
        }
        let map = ptr::from_ref(&DIALLED).cast_mut().cast();
        bpf_sk_storage_get(map, socket.cast(), ptr::null_mut(), 0).cast::<Destination>().as_ref()
    };
    let Some(Destination { ip, port, .. }) = dialled else { return 1 };
    // If a step fails, the SYN lacks the option, and the agent passes nothing on.
    match op {
        BPF_SOCK_OPS_TCP_CONNECT_CB => _ = ctx.set_cb_flags((ctx.cb_flags() | WRITES_OPTIONS) as i32),
        BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB => _ = ctx.set_cb_flags((ctx.cb_flags() & !WRITES_OPTIONS) as i32),
        // SAFETY: the helper takes the program's own context.
        BPF_SOCK_OPS_HDR_OPT_LEN_CB => _ = unsafe { bpf_reserve_hdr_opt(ctx.ops, length, 0) },
        BPF_SOCK_OPS_WRITE_HDR_OPT_CB => {
            let head = u32::from(u16::from_le_bytes(DIALLED_OPTION)) | port << 16;
            let mut place = MaybeUninit::uninit();
            let option = fill(&mut place, [pair(head, ip[0]), pair(ip[1], ip[2]), pair(ip[3], 0), 0]);
            // SAFETY: likewise, and the option is shorter than its place.
            unsafe { bpf_store_hdr_opt(ctx.ops, option.cast(), length, 0) };
        }
        _ => {}
    }
    1
}

#[cgroup_sock_addr(connect4)]
fn identify(ctx: SockAddrContext) -> i32 {
    // SAFETY: the helper takes the program's own context.
    if let Some(answer) = NAMESPACES.get_ptr_mut(unsafe { bpf_get_socket_cookie(ctx.as_ptr()) }) {
        // SAFETY: likewise; and the loader never removes the entry.
        unsafe { *answer = bpf_get_netns_cookie(ctx.as_ptr()) };
    }
    ALLOW
}

/// If this connection is routed, rewrites its port and returns true; the caller rewrites the address.
#[inline(always)]
fn divert<const LOGS: bool>(ctx: &SockAddrContext, ip: [u32; 4]) -> bool {
    if get!(ctx, protocol) != IPPROTO_TCP {
        return false;
    }
    // SAFETY: the helper takes the program's own context.
    let netns = unsafe { bpf_get_netns_cookie(ctx.as_ptr()) };
    let (port, mut place, mut other_place) =
        (get!(ctx, user_port), MaybeUninit::uninit(), MaybeUninit::uninit());
    let anywhere = destination(&mut other_place, netns, [0; 4], port, Destination::ANY_ADDRESS);
    let destination = destination(&mut place, netns, ip, port, Destination::EXACT);

    // A socket whose first connect failed can be used again, for another address.
    // SAFETY: the pointer is the context's own socket. Having no entry is the usual case.
    let _ = unsafe { DIALLED.delete((*ctx.sock_addr).__bindgen_anon_1.sk) };

    let route = match route(destination) {
        None if !is_loopback(ip) => route(anywhere),
        exact => exact,
    };
    let Some(route) = route else { return false };
    let uid = ctx.uid();
    if uid == route.exempt_uid || uid == route.mesh_proxy_uid {
        return false;
    }
    // SAFETY: the context is valid. Out of memory, the note is lost but the redirect still holds.
    unsafe { DIALLED.get_or_insert_ptr_mut(ctx, Some(destination)) };
    set!(ctx, route.port => user_port);
    if LOGS {
        info!(ctx, "redirected port {} to {}", u16::from_be(port as u16), u16::from_be(route.port as u16));
    }
    true
}

#[inline(always)]
fn route(key: &Destination) -> Option<&'static Route> {
    // SAFETY: the loader fills the map before it attaches the programs, and never changes it.
    unsafe { ROUTES.get(key) }
}

/// The unspecified address stands for loopback too.
#[inline(always)]
fn is_loopback(ip: [u32; 4]) -> bool {
    let is_v4 = ip[2] == MAPPED_PREFIX && (ip[3] & 0xff == 127 || ip[3] == 0);
    let is_v6 = ip[2] == 0 && (ip[3] == LOOPBACK_V6[3] || ip[3] == 0);
    ip[0] == 0 && ip[1] == 0 && (is_v4 || is_v6)
}

#[inline(always)]
fn destination(
    place: &mut MaybeUninit<[u64; 4]>,
    netns: u64,
    ip: [u32; 4],
    port: u32,
    kind: u32,
) -> &mut Destination {
    // SAFETY: on this little-endian target, these four words are the whole of a `Destination`.
    unsafe { &mut *fill(place, [netns, pair(ip[0], ip[1]), pair(ip[2], ip[3]), pair(port, kind)]).cast() }
}

/// Fills `place` eight bytes at a time. Without `CAP_PERFMON`, the verifiers of Linux 5.10 and 6.1 reject a narrower
/// write to the stack beside a known number.
#[inline(always)]
fn fill(place: &mut MaybeUninit<[u64; 4]>, [first, second, third, fourth]: [u64; 4]) -> *mut u64 {
    let words = place.as_mut_ptr().cast::<u64>();
    // SAFETY: there is room for four. The writes are volatile so that the optimiser does not split them again.
    unsafe {
        words.write_volatile(first);
        words.add(1).write_volatile(second);
        words.add(2).write_volatile(third);
        words.add(3).write_volatile(fourth);
    }
    words
}

#[inline(always)]
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

#[inline(always)]
fn dialled(ctx: &SockAddrContext) -> Option<&Destination> {
    // SAFETY: the entry lives as long as the socket, which outlives the context.
    unsafe { DIALLED.get_ptr_mut(ctx).as_ref() }
}

#[inline(always)]
fn set_ip6(ctx: &SockAddrContext, ip: &[u32; 4]) {
    set!(ctx, ip[0] => user_ip6[0]);
    set!(ctx, ip[1] => user_ip6[1]);
    set!(ctx, ip[2] => user_ip6[2]);
    set!(ctx, ip[3] => user_ip6[3]);
}

/// The verifier rejects a program that can reach this loop, so none that loads can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

//! Fits the process to hundreds of pods that come and go.

#![expect(unsafe_code, reason = "only the C library can return memory")]

#[cfg(target_env = "gnu")]
use std::env;
use std::mem::MaybeUninit;
use std::ptr;

use nix::libc;

/// By default each thread has a cache of freed blocks of up to 1 KiB, and the stacks of threads that have ended are kept.
#[cfg(target_env = "gnu")]
const TUNABLES: &str = "glibc.malloc.tcache_max=256:glibc.pthread.stack_cache_size=0";

/// Call this first. glibc reads its settings only as a program starts, so this starts the program again with them.
pub fn prepare() {
    #[cfg(target_env = "gnu")]
    if env::var_os("CTRLMESH_TUNED").is_none() {
        use std::os::unix::process::CommandExt;

        // Of two values the later counts, so the user's own hold.
        let given = env::var("GLIBC_TUNABLES").map(|given| format!(":{given}")).unwrap_or_default();
        let error = env::current_exe().map_or_else(std::convert::identity, |program| {
            let mut again = std::process::Command::new(program);
            again.env("CTRLMESH_TUNED", "1").env("GLIBC_TUNABLES", format!("{TUNABLES}{given}"));
            again.args(env::args_os().skip(1)).exec()
        });
        tracing::warn!(%error, "cannot tune the C library, so each pod takes more memory");
    }
}

/// Returns the pages of this thread's stack that lie below its present depth. One handshake touches dozens.
#[inline(never)]
pub fn give_stack_back() {
    /// More than this function's frame, and what it calls, take below `attributes`.
    const IN_USE: usize = 2048;
    let (mut attributes, mut end, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they are filled in. The range that is discarded lies within this
    // thread's stack, which grows down, and below all of its live frames.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return;
        }
        let is_known = libc::pthread_attr_getstack(attributes.as_ptr(), &raw mut end, &raw mut size) == 0;
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        let unused = attributes.as_ptr().addr().saturating_sub(end.addr() + IN_USE);
        let page = libc::sysconf(libc::_SC_PAGESIZE).unsigned_abs() as usize;
        if is_known && unused < size {
            libc::madvise(end, unused - unused % page, libc::MADV_DONTNEED);
        }
    }
}

//! Fits the process to hundreds of pods that come and go.

#![expect(unsafe_code, reason = "these are settings of the kernel and the C library")]

use nix::errno::Errno;
use nix::libc;

/// Call this before any thread starts.
pub fn prepare() -> nix::Result<()> {
    // By default each thread has an arena to itself, which keeps the most that its pod has ever used.
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    // Runtimes may start a container at 1024, and each pod takes about ten.
    let mut files = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a whole `rlimit`.
    Errno::result(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut files) })?;
    files.rlim_cur = files.rlim_max;
    // SAFETY: likewise.
    Errno::result(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const files) }).map(drop)
}

/// Returns free pages from the middle of the heap, which glibc would keep.
pub fn give_memory_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes an integer, and locks the heap itself.
    unsafe {
        libc::malloc_trim(0);
    }
}

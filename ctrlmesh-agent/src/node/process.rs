//! Fits the process to hundreds of pods that come and go.

#![expect(unsafe_code, reason = "these are settings of the C library")]

/// Call this before any thread starts.
pub fn prepare() {
    // By default each thread has an arena to itself, which keeps the most that its pod has ever used.
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and no other thread is allocating.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Returns free pages from the middle of the heap, which glibc would keep.
pub fn give_memory_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes an integer, and locks the heap itself.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

//! Returns freed memory to the system.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(5);

/// Returns free pages from the middle of the heap, where glibc would keep what the largest list has used. Never ends.
pub async fn keep_trim() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        #[cfg(target_env = "gnu")]
        #[expect(unsafe_code, reason = "only the C library can return memory")]
        // SAFETY: it takes an integer, and locks the heap itself.
        unsafe {
            nix::libc::malloc_trim(0);
        }
    }
}

//! The process's limit on open files.

#![expect(unsafe_code, reason = "it is a setting of the kernel")]

use nix::errno::Errno;
use nix::libc;

/// Takes all that the process is allowed. Runtimes may start a container at 1024, and a watch over HTTP/1.1 takes one.
pub fn raise_limit() -> nix::Result<()> {
    let mut files = read()?;
    files.rlim_cur = files.rlim_max;
    // SAFETY: the pointer is to a whole `rlimit`.
    Errno::result(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const files) }).map(drop)
}

/// How many can be open at once.
pub fn limit() -> usize {
    read().ok().and_then(|files| files.rlim_cur.try_into().ok()).unwrap_or(usize::MAX)
}

fn read() -> nix::Result<libc::rlimit> {
    let mut files = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a whole `rlimit`.
    Errno::result(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut files) }).map(|_| files)
}

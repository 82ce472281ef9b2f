//! The process's limit on open files.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises the soft limit to the hard one. Runtimes may start a container at 1024, and each watch over HTTP/1.1 takes a
/// descriptor.
pub fn raise_limit() -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)
}

/// Returns how many files the process can have open at once.
pub fn limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).ok().and_then(|(limit, _)| limit.try_into().ok()).unwrap_or(usize::MAX)
}

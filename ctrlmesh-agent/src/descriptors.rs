//! The process's limit on open files.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Takes all that the process is allowed. Runtimes may start a container at 1024, and a watch over HTTP/1.1 takes one.
pub fn raise_limit() -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)
}

/// How many can be open at once.
pub fn limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).ok().and_then(|(limit, _)| limit.try_into().ok()).unwrap_or(usize::MAX)
}

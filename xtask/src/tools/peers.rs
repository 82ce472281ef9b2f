//! The proxies that the benchmark compares the agent with.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::{packages, system};
use crate::command::CommandExt;
use crate::paths;

const SUITE: &str = "bookworm";
/// Each program, and the packages of the libraries that it needs beyond a base system's.
const PEERS: [(&str, &str); 2] = [
    ("haproxy", "liblua5.3-0 libopentracing-c-wrapper0 libpcre2-8-0 libssl3"),
    ("nginx", "libpcre2-8-0 libssl3"),
];

/// Returns the proxies' paths. One that the machine lacks is unpacked into the cache, since installing it would start
/// it as a service.
pub fn programs() -> Result<Vec<PathBuf>> {
    let unpacked = paths::cache()?.join(format!("peers-{SUITE}"));
    let obtain = |(name, libraries): (&str, &str)| {
        let program = paths::find_program(name).unwrap_or_else(|| unpacked.join(name));
        if !program.exists() {
            packages::debian(SUITE, &[(name, &[&format!("usr/sbin/{name}")])], &unpacked)?;
        }
        if Command::new(&program).arg("-v").read().is_err() {
            system::apt_install(libraries)?;
        }
        anyhow::Ok(program)
    };
    let advise =
        |peer: (&str, &str)| obtain(peer).with_context(|| format!("cannot get {}; put it on PATH", peer.0));
    PEERS.into_iter().map(advise).collect()
}

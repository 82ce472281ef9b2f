//! Programs that come from the system's packages.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access};

use crate::command::{Run, as_root};
use crate::progress;

/// Each package manager, and how it installs.
const INSTALLERS: [(&str, &str); 5] =
    [("apt-get", "install"), ("dnf", "install"), ("zypper", "install"), ("pacman", "-S"), ("apk", "add")];

/// `PATH`, and the directories of root's programs, which a user's often lacks.
pub fn search_path() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from)).collect()
}

/// The first `program` on the [`search_path`].
pub fn find(program: &str) -> Option<PathBuf> {
    let mut candidates = search_path().into_iter().map(|dir| dir.join(program));
    candidates.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

/// Finds `program`. If it is missing, installs `package` (or several, with spaces between) by apt,
/// or else says how to install it.
pub fn require(program: &str, package: &str) -> Result<PathBuf> {
    if let Some(path) = find(program) {
        return Ok(path);
    }
    let advice = || match INSTALLERS.iter().find(|(manager, _)| find(manager).is_some()) {
        Some((manager, verb)) => format!("{program} is missing; install it: sudo {manager} {verb} {package}"),
        None => format!("{program} is missing; install your system's package {package}"),
    };
    if find("apt-get").is_some() {
        progress::step("Installing", format!("the system package {package}"));
        apt_install(package).with_context(advice)?;
    }
    find(program).with_context(advice)
}

/// Installs `package`, or several with spaces between.
pub fn apt_install(package: &str) -> Result<()> {
    let apt = |arguments: &[&str]| {
        as_root("env")?.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]).args(arguments).read().map(drop)
    };
    // One unreachable source fails the update, yet need not be the one that has our package.
    let _ = apt(&["update"]);
    apt(&[vec!["install", "--yes", "--no-install-recommends"], package.split(' ').collect()].concat())
}

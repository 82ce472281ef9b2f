//! Programs that come from the system's packages.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::command::{CommandExt, as_root};
use crate::{paths, progress};

/// Each package manager, and how it installs.
const INSTALLERS: [(&str, &str); 5] =
    [("apt-get", "install"), ("dnf", "install"), ("zypper", "install"), ("pacman", "-S"), ("apk", "add")];

/// Finds `program`. If it is missing, installs `package` (or several, with spaces between) by apt,
/// or else says how to install it.
pub fn require(program: &str, package: &str) -> Result<PathBuf> {
    if let Some(path) = paths::find_program(program) {
        return Ok(path);
    }
    let advice = || match INSTALLERS.iter().find(|(manager, _)| paths::find_program(manager).is_some()) {
        Some((manager, verb)) => format!("{program} is missing; install it: sudo {manager} {verb} {package}"),
        None => format!("{program} is missing; install your system's package {package}"),
    };
    if paths::find_program("apt-get").is_some() {
        progress::step("Installing", format!("the system package {package}"));
        apt_install(package).with_context(advice)?;
    }
    paths::find_program(program).with_context(advice)
}

/// Installs `package`, or several with spaces between.
pub fn apt_install(package: &str) -> Result<()> {
    // Two tasks may run at once, as the tests of the demo do, and apt fails if it finds another apt at work.
    let lock_file = File::create(paths::cache()?.join("apt.lock"))?;
    lock_file.lock()?;
    let apt = |arguments: &[&str]| {
        as_root("env")?.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]).args(arguments).read().map(drop)
    };
    // One unreachable source fails the update, yet need not be the one that has our package.
    let _ = apt(&["update"]);
    apt(&[vec!["install", "--yes", "--no-install-recommends"], package.split(' ').collect()].concat())
}

//! The program on the official Node client.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::dependencies::{installed, sources};
use super::toolchain::LanguageToolchain;
use crate::command::CommandExt;
use crate::tools::ToolVersion;

const NODE: LanguageToolchain = LanguageToolchain {
    name: "Node.js with npm",
    version: ("node", "--version"),
    companions: &["npm"],
    oldest: ToolVersion(20, 19, 0),
    packages: &["nodejs=22"],
};

/// Installs the packages, and returns their directory.
pub fn prepare() -> Result<PathBuf> {
    let toolchain = NODE.obtain()?;
    let dir = installed("node", &toolchain.path("node")?, "package-lock.json", |dir| {
        copy(&["package.json", "package-lock.json"], dir)?;
        toolchain
            .command("npm", dir)?
            .args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"])
            .read()
            .map(drop)
    })?;
    // Node looks for packages only beside a module or above it.
    copy(&["package.json", "tsconfig.json", "informer.js"], &dir)?;
    Ok(dir)
}

pub fn lint() -> Result<()> {
    NODE.obtain()?.command("npm", &prepare()?)?.args(["run", "--silent", "lint"]).run()
}

fn copy(names: &[&str], dir: &Path) -> Result<()> {
    for name in names {
        fs::copy(sources("node").join(name), dir.join(name))
            .with_context(|| format!("cannot copy {name} to {}", dir.display()))?;
    }
    Ok(())
}

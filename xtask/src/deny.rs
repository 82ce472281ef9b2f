//! `cargo xtask deny`: checks the dependencies against `deny.toml`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::{CommandExt, cargo};
use crate::tools::{ToolVersion, packages};
use crate::{paths, progress};

const VERSION: ToolVersion = ToolVersion(0, 19, 0);

/// Advisories are left out: they need a database from outside the registries, and change with no commit of ours.
pub fn check() -> Result<()> {
    let mut deny = Command::new(cargo_deny()?);
    deny.current_dir(paths::workspace()).args(["--workspace", "--locked", "check", "--deny=warnings"]);
    deny.args(["licenses", "bans", "sources"]).run()
}

fn cargo_deny() -> Result<PathBuf> {
    let root = paths::cache()?.join(format!("cargo-deny-{VERSION}"));
    let cached = root.join("bin/cargo-deny");
    let is_recent = |program: &PathBuf| {
        let report = Command::new(program).arg("--version").read();
        report.ok().and_then(|it| ToolVersion::find(&it)).is_some_and(|version| version >= VERSION)
    };
    if let Some(program) =
        paths::find_program("cargo-deny").into_iter().chain([cached.clone()]).find(is_recent)
    {
        return Ok(program);
    }
    progress::step("Installing", format!("cargo-deny {VERSION} from conda-forge"));
    if let Err(error) = packages::conda(&[format!("cargo-deny={VERSION}")], &root) {
        progress::step("Compiling", format!("cargo-deny instead, which takes minutes: {error:#}"));
        let mut install = cargo();
        install.args(["install", "--quiet", "--debug", "--locked", "--root"]).arg(root);
        install.arg(format!("cargo-deny@{VERSION}")).run()?;
    }
    Ok(cached)
}

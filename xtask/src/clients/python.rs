//! The program on the official Python client, and the operator on kopf.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::dependencies::{installed, sources};
use super::toolchain::LanguageToolchain;
use crate::command::CommandExt;
use crate::tools::ToolVersion;

const PYTHON: LanguageToolchain = LanguageToolchain {
    name: "Python with venv",
    // Debian leaves this module, without which venv fails, out of its python3 package.
    version: ("python3", "-cimport ensurepip, sys; print(sys.version)"),
    companions: &[],
    oldest: ToolVersion(3, 11, 0),
    packages: &["python=3.13"],
};

/// Makes a virtual environment, and returns its directory.
pub fn prepare() -> Result<PathBuf> {
    let toolchain = PYTHON.obtain()?;
    installed("python", &toolchain.path("python3")?, "requirements.txt", |dir| {
        toolchain.command("python3", &sources("python"))?.args(["-m", "venv"]).arg(dir).read()?;
        let mut pip = Command::new(dir.join("bin/pip"));
        // Compiling the client's thousand modules takes longer than importing the few that we use.
        pip.args(["install", "--no-compile", "--no-deps", "--requirement"]);
        pip.arg(sources("python").join("requirements.txt")).read().map(drop)
    })
}

pub fn lint() -> Result<()> {
    let dir = prepare()?;
    for (tool, arguments) in [("ruff", &["format", "--check"][..]), ("ruff", &["check"]), ("mypy", &["."])] {
        let mut command = Command::new(dir.join("bin").join(tool));
        command.env("RUFF_NO_CACHE", "true").env("MYPY_CACHE_DIR", dir.join("mypy-cache"));
        command.current_dir(sources("python")).args(arguments).run()?;
    }
    Ok(())
}

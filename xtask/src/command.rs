//! Runs other programs, with errors that name the command.

use std::ffi::OsStr;
use std::process::{Command, ExitStatus, Stdio};
use std::{env, iter};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

use crate::paths;

/// Returns a command for the Cargo that runs xtask, in the root of the checkout.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(paths::workspace());
    // `cargo run` describes this package in the environment. Build scripts that watch those variables (ring's does)
    // would otherwise rerun whenever someone switches between `cargo` and `cargo xtask`.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|it| it.starts_with("CARGO_PKG_") || it.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Returns a command that runs `program` as root: through sudo, unless we are root already.
pub fn as_root(program: impl AsRef<OsStr>) -> Result<Command> {
    if geteuid().is_root() {
        return Ok(Command::new(program));
    }
    let mut sudo = Command::new(
        paths::find_program("sudo").context("this needs root: run it as root, or install sudo")?,
    );
    sudo.arg("--").arg(program);
    Ok(sudo)
}

/// Ways to run a command that must succeed.
pub trait CommandExt {
    /// Runs the command with its output shown.
    fn run(&mut self) -> Result<()>;
    /// Runs the command and returns its trimmed standard output. Its standard error is shown only if it fails.
    fn read(&mut self) -> Result<String>;
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot run `{}`", line(self)))?;
        check(self, status, &[])
    }

    fn read(&mut self) -> Result<String> {
        let output =
            self.stdin(Stdio::null()).output().with_context(|| format!("cannot run `{}`", line(self)))?;
        check(self, output.status, &output.stderr)?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

fn check(command: &Command, status: ExitStatus, stderr: &[u8]) -> Result<()> {
    let message = format!("`{}` failed ({status})\n{}", line(command), String::from_utf8_lossy(stderr));
    ensure!(status.success(), "{}", message.trim_end());
    Ok(())
}

fn line(command: &Command) -> String {
    let words = iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

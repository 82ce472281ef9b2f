//! Runs a command as root in private namespaces and a private cgroup subtree, and leaves nothing behind.
//!
//! Three processes, all this executable, stand between the user and the command:
//!
//! 1. The task, as the user. It builds, finds tools and elevates.
//! 2. The [`keeper`], as root on the host. It makes the cgroup, and removes it however the run ends.
//! 3. [`init`], pid 1 inside. When it ends the kernel kills all the rest, and with them go links, mounts and files.
//!
//! `tests/src/sandbox.rs` describes what the command finds inside.

mod args;
mod init;
mod keeper;
mod supervise;

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use self::supervise::{supervise, watched_signals};
use crate::build::BuildOutput;
use crate::{command, paths, tools};

pub use self::args::SandboxArgs;
pub use self::supervise::FailedExit;

/// The variables, by prefix, that the command inherits. sudo would drop them, so they travel as arguments.
const INHERITED: [&str; 7] = ["CTRLMESH_", "JAVA_HOME", "LANG", "NO_COLOR", "PROPTEST_", "RUST_", "TERM"];

/// A sandbox that is about to be made.
pub struct TestSandbox {
    programs: Vec<PathBuf>,
    environment: Vec<(OsString, OsString)>,
}

impl TestSandbox {
    /// Describes a sandbox whose `PATH` has the binaries of `build`, and etcd, kube-apiserver, kubectl and iptables,
    /// which are installed if need be.
    pub fn new(build: &BuildOutput) -> Result<Self> {
        for (program, package) in [
            ("iptables", "iptables"),
            ("ip", "iproute2"),
            ("setpriv", "util-linux"),
            ("openssl", "openssl"),
            ("curl", "curl"),
        ] {
            tools::system::require(program, package)?;
        }
        let programs = [build.programs.clone(), tools::control_plane()?].concat();
        let inherited =
            |name: &OsStr| INHERITED.iter().any(|prefix| name.to_string_lossy().starts_with(prefix));
        let environment = env::vars_os().filter(|(name, _)| inherited(name)).collect();
        let mut sandbox = Self { programs, environment };
        sandbox.env("PATH", env::join_paths(paths::search_path())?);
        Ok(sandbox)
    }

    /// Puts more programs on the command's `PATH`, in place of any that have their names.
    pub fn programs(&mut self, programs: Vec<PathBuf>) {
        self.programs.retain(|old| programs.iter().all(|new| new.file_name() != old.file_name()));
        self.programs.extend(programs);
    }

    /// Sets a variable for the command.
    pub fn env(&mut self, name: &str, value: impl Into<OsString>) -> &mut Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Runs the program and arguments of `inner`. If it fails or is interrupted, the error is an [`FailedExit`].
    pub fn run(&self, inner: &Command) -> Result<()> {
        // Not `current_exe`: a build may have replaced our file since we started.
        let this = std::path::absolute(env::args_os().next().context("no program name")?)?;
        let mut keeper = command::as_root(this)?;
        keeper.arg("sandbox").arg("--checkout").arg(paths::workspace()).arg("--cache").arg(paths::cache()?);
        for program in &self.programs {
            keeper.arg("--program").arg(program);
        }
        for (name, value) in &self.environment {
            keeper.arg("--env").arg(name).arg(value);
        }
        keeper.arg("--").arg(inner.get_program()).args(inner.get_args());
        let keeper = keeper.spawn().context("cannot start the sandbox")?;
        let outcome = supervise(keeper, Signal::SIGTERM);
        watched_signals().thread_unblock()?;
        outcome
    }
}

/// Runs the hidden `sandbox` subcommand: as the keeper, or as init once the keeper has added `--cgroup`.
pub fn run_subcommand(args: &SandboxArgs) -> Result<()> {
    match &args.cgroup {
        None => keeper::run(),
        Some(cgroup) => init::run(args, cgroup),
    }
}

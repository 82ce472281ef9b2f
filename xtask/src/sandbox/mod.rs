//! Runs a command as root in private namespaces and a private cgroup subtree, and leaves nothing behind.
//!
//! Three processes, all this executable, stand between the user and the command:
//!
//! 1. The task, as the user. It builds, finds tools and elevates.
//! 2. The [`keeper`], as root on the host. It makes the cgroup, and removes it however the run ends.
//! 3. [`init`], pid 1 inside. When it ends the kernel kills all the rest, and with them go links, mounts and files.
//!
//! `tests/src/sandbox.rs` describes what the command finds inside.

mod init;
mod keeper;

use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::{env, fmt};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use crate::build::Build;
use crate::{command, paths, tools};

/// The variables, by prefix, that the command inherits. sudo would drop them, so they travel as arguments.
const INHERITED: [&str; 7] = ["CTRLMESH_", "JAVA_HOME", "LANG", "NO_COLOR", "PROPTEST_", "RUST_", "TERM"];

/// A sandbox that is about to be made.
pub struct Sandbox {
    programs: Vec<PathBuf>,
    environment: Vec<(OsString, OsString)>,
}

impl Sandbox {
    /// One that has the binaries of `build` on its `PATH`, and etcd, kube-apiserver, kubectl and iptables, which
    /// are installed if need be.
    pub fn new(build: &Build) -> Result<Self> {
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
        sandbox.env("PATH", env::join_paths(tools::system::search_path())?);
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

    /// Runs the program and arguments of `inner`. If it fails or is interrupted, the error is an [`Exit`].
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

/// The arguments of the keeper and of init.
#[derive(clap::Args)]
pub struct Stage {
    #[arg(long)]
    checkout: PathBuf,
    #[arg(long)]
    cache: PathBuf,
    #[arg(long = "program")]
    programs: Vec<PathBuf>,
    #[arg(long, num_args = 2, allow_hyphen_values = true)]
    env: Vec<OsString>,
    /// The keeper adds this for init.
    #[arg(long)]
    cgroup: Option<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Stage {
    pub fn run(&self) -> Result<()> {
        match &self.cgroup {
            None => keeper::run(),
            Some(cgroup) => init::run(self, cgroup),
        }
    }
}

/// A failure that the sandboxed command has explained itself, with the exit code to pass on.
#[derive(Debug)]
pub struct Exit(u8);

impl Exit {
    pub fn code(&self) -> ExitCode {
        self.0.into()
    }

    fn by_signal(signal: i32) -> Self {
        Self(u8::try_from(128 + signal).unwrap_or(u8::MAX))
    }

    fn unless_success(status: ExitStatus) -> Result<()> {
        match (status.code(), status.signal()) {
            (Some(0), _) => Ok(()),
            (_, Some(signal)) => Err(Self::by_signal(signal).into()),
            (code, None) => Err(Self(code.and_then(|code| code.try_into().ok()).unwrap_or(1)).into()),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the sandboxed command exited with {}", self.0)
    }
}

impl std::error::Error for Exit {}

fn watched_signals() -> SigSet {
    [Signal::SIGCHLD, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM].into_iter().collect()
}

/// Waits for `child`. When asked to stop, sends it `stop` and still waits, so that clean-up is over when we return.
fn supervise(mut child: Child, stop: Signal) -> Result<()> {
    let signals = watched_signals();
    signals.thread_block()?;
    let mut interruption = None;
    loop {
        if let Some(status) = child.try_wait()? {
            return interruption.map_or_else(|| Exit::unless_success(status), |exit: Exit| Err(exit.into()));
        }
        let signal = signals.wait()?;
        if signal != Signal::SIGCHLD {
            interruption.get_or_insert(Exit::by_signal(signal as i32));
            // Some sudos cannot be signalled by their user; they get a terminal's Ctrl-C directly.
            let _ = kill(Pid::from_raw(child.id().try_into()?), stop);
        }
    }
}

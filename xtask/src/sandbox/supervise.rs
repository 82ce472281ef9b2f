//! Waits for a child process, and passes on signals to it and its exit code from it.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode, ExitStatus};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

/// A failure that the sandboxed command has explained itself, with the exit code to pass on.
#[derive(Debug)]
pub struct FailedExit(pub u8);

impl FailedExit {
    pub fn code(&self) -> ExitCode {
        self.0.into()
    }

    pub fn by_signal(signal: i32) -> Self {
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

impl fmt::Display for FailedExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the sandboxed command exited with {}", self.0)
    }
}

impl std::error::Error for FailedExit {}

pub fn watched_signals() -> SigSet {
    [Signal::SIGCHLD, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM].into_iter().collect()
}

/// Waits for `child`. When asked to stop, sends it `stop` and still waits, so that clean-up is over when we return.
pub fn supervise(mut child: Child, stop: Signal) -> Result<()> {
    let signals = watched_signals();
    signals.thread_block()?;
    let mut interruption = None;
    loop {
        if let Some(status) = child.try_wait()? {
            return interruption
                .map_or_else(|| FailedExit::unless_success(status), |exit: FailedExit| Err(exit.into()));
        }
        let signal = signals.wait()?;
        if signal != Signal::SIGCHLD {
            interruption.get_or_insert(FailedExit::by_signal(signal as i32));
            // Some sudos cannot be signalled by their user; they get a terminal's Ctrl-C directly.
            let _ = kill(Pid::from_raw(child.id().try_into()?), stop);
        }
    }
}

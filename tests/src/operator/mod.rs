//! Programs on stock client libraries that act as an operator in a pod. Their sources are in `tests/clients`.
//!
//! ```no_run
//! # async fn example(pod: ctrlmesh_tests::Pod) -> anyhow::Result<()> {
//! use ctrlmesh_tests::operator::{ClientEventKind, ClientLibrary, OperatorProcess};
//!
//! let operator = OperatorProcess::start(ClientLibrary::ClientGo.command(&pod).arg("--lock=default/lock"))?;
//! operator.wait_for(ClientEventKind::Leading).await?;
//! assert_eq!(operator.count(ClientEventKind::Lost), 0);
//! # Ok(()) }
//! ```

mod event;
mod library;

use std::process::ExitStatus;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tokio::process::Command;

pub use self::event::{ClientEvent, ClientEventKind};
pub use self::library::{ClientLibrary, OperatorFramework};
use crate::process::ServerProcess;
use crate::sandbox;

/// A running client program. Dropping it kills it, and prints the end of its output for a test that failed.
///
/// The number is how many bytes of its log [`Self::new_events`] has read.
pub struct OperatorProcess(ServerProcess, AtomicU64);

impl OperatorProcess {
    /// Starts a command from [`ClientLibrary::command`].
    pub fn start(command: &mut Command) -> Result<Self> {
        let daemon = ServerProcess::new("operator", &sandbox::scratch("client")?);
        daemon.spawn(command)?;
        Ok(Self(daemon, AtomicU64::new(0)))
    }

    /// All that it has reported so far.
    pub fn events(&self) -> Vec<ClientEvent> {
        // The other lines are the library's own log.
        self.0.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// What it has reported since the last call of this, for a program that reports much.
    pub fn new_events(&self) -> Result<Vec<ClientEvent>> {
        let Self(daemon, offset) = self;
        let lines = daemon.log_from(offset.load(Relaxed))?;
        offset.fetch_add(lines.len() as u64, Relaxed);
        Ok(String::from_utf8_lossy(&lines)
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect())
    }

    /// How many events of this kind it has reported.
    pub fn count(&self, kind: ClientEventKind) -> usize {
        self.events().iter().filter(|event| event.kind == kind).count()
    }

    /// Waits for an event of this kind, and returns the first.
    pub async fn wait_for(&self, kind: ClientEventKind) -> Result<ClientEvent> {
        self.until(&format!("{kind:?}"), |events| events.iter().find(|event| event.kind == kind).cloned())
            .await
    }

    /// Waits for an event of this kind about `object`.
    pub async fn wait_for_object(&self, kind: ClientEventKind, object: &str) -> Result<()> {
        let matches = |event: &ClientEvent| event.kind == kind && event.object == object;
        self.until(&format!("{kind:?} {object}"), |events| events.iter().any(matches).then_some(())).await
    }

    /// Waits until `find` finds something among its events. Gives up at once if the program ends first.
    pub async fn until<T>(&self, what: &str, find: impl Fn(&[ClientEvent]) -> Option<T>) -> Result<T> {
        let found = || find(&self.events()).context("it has not");
        let waited =
            self.0.until(&format!("the operator reports {what}"), || async { found().map(drop) }).await;
        // The program may have reported it just before it ended.
        found().or_else(|error| waited.and(Err(error)))
    }

    /// Its process id. Fails if it has ended.
    pub fn pid(&self) -> Result<u32> {
        self.0.pid()
    }

    /// All that it has written.
    pub fn log(&self) -> String {
        self.0.log()
    }

    /// A size from its `/proc/PID/status`, such as `VmHWM`, in bytes.
    pub fn memory(&self, field: &str) -> Result<u64> {
        self.0.memory(field)
    }

    /// Sends SIGTERM, on which the Go program releases its lock, and waits for it to end.
    pub async fn stop(&self) -> Result<ExitStatus> {
        self.0.signal(Signal::SIGTERM)?;
        self.0.wait().await
    }
}

impl Drop for OperatorProcess {
    fn drop(&mut self) {
        eprintln!("{}", self.0.log_tail(30));
    }
}

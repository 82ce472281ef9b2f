//! Chooses a backend, and keeps its redirect only once a probe has gone through it.

mod ebpf;
mod iptables;

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use ctrlmesh_pod::installation::{Backend, INSTALLATION_FILE, Installation};
use ctrlmesh_pod::intercept::Diversions;

use self::iptables::Iptables;
use crate::state::StateDir;
use crate::{PodCgroup, probe};

/// The destinations to redirect.
type Addresses = BTreeSet<SocketAddr>;

/// All that a backend must redirect.
struct Plan<'a> {
    apiserver: Addresses,
    diversions: &'a Diversions,
}

/// Which mechanisms may redirect a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum BackendChoice {
    /// eBPF, else iptables
    Auto,
    /// cgroup programs; needs cgroup v2 and Linux 5.10
    Ebpf,
    /// NAT rules, through nft or else legacy
    Iptables,
}

impl BackendChoice {
    fn candidates(self) -> &'static [Backend] {
        match self {
            Self::Auto => &[Backend::Ebpf, Backend::IptablesNft, Backend::IptablesLegacy],
            Self::Ebpf => &[Backend::Ebpf],
            Self::Iptables => &[Backend::IptablesNft, Backend::IptablesLegacy],
        }
    }
}

/// Redirects what is `wanted` with the first backend that works, which takes the place of the one that it names, and
/// records the installation.
/// A `previous` backend that is still in place is the only one tried, so a pod never has two.
pub fn establish(
    state: &StateDir,
    choice: BackendChoice,
    cgroup: &PodCgroup,
    previous: Option<Backend>,
    wanted: &Installation,
) -> Result<Installation> {
    let mut candidates = choice.candidates().to_vec();
    if let Some(previous) = previous
        && is_in_place(state, previous)?
    {
        ensure!(
            candidates.contains(&previous),
            "this pod is already redirected by {previous}; run `ctrlmesh-init uninstall` before changing backend"
        );
        candidates = vec![previous];
    }

    let mut failures = Vec::new();
    for backend in candidates {
        let installation = Installation { backend, ..wanted.clone() };
        match apply(state, cgroup, &installation) {
            Ok(()) => {
                for failure in failures {
                    tracing::warn!("fell back to {backend}: {failure}");
                }
                return Ok(installation);
            }
            Err(error) => failures.push(format!("[{backend}] {error:#}")),
        }
    }
    bail!("cannot redirect this pod: {}", failures.join(" "))
}

/// Each backend undoes its change unless `commit` succeeds.
fn apply(state: &StateDir, cgroup: &PodCgroup, installation: &Installation) -> Result<()> {
    let apiserver = installation.apiserver.iter().map(|endpoint| endpoint.address).collect();
    let plan = Plan { apiserver, diversions: &installation.diversions };
    let commit = || {
        // Programs act only on the sockets of their cgroup. `wait` has those, and holds the pod until they do.
        if !matches!((installation.backend, cgroup), (Backend::Ebpf, PodCgroup::Foreign(_))) {
            probe::confirm_all(installation)?;
        }
        state.write(INSTALLATION_FILE, installation)
    };
    match Iptables::of(installation.backend, state) {
        Some(iptables) => iptables.apply(&plan, commit),
        None => ebpf::apply(state, cgroup, &plan, commit),
    }
}

/// Whether `backend` has a redirect in the calling thread's network namespace.
pub fn is_in_place(state: &StateDir, backend: Backend) -> Result<bool> {
    match Iptables::of(backend, state) {
        Some(iptables) => iptables.is_in_place(),
        None => ebpf::is_in_place(state),
    }
}

/// Removes the `recorded` backend's redirect, and whatever an install that was killed left behind.
pub fn remove(state: &StateDir, recorded: Option<Backend>) -> Result<()> {
    ebpf::remove(state)?;
    for &backend in BackendChoice::Iptables.candidates() {
        if let Some(iptables) = Iptables::of(backend, state)
            && (recorded == Some(backend) || recorded.is_none() && iptables.is_in_place().unwrap_or(false))
        {
            iptables.remove()?;
        }
    }
    Ok(())
}

/// Passes on `result`; if that is a failure, runs `undo` first.
fn or_undo(result: Result<()>, undo: impl FnOnce() -> Result<()>) -> Result<()> {
    let Err(error) = result else { return Ok(()) };
    match undo() {
        Ok(()) => Err(error),
        Err(stuck) => bail!("{error:#}; undoing the redirect failed too, so recreate the pod: {stuck:#}"),
    }
}

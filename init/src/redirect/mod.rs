//! Chooses a backend, and keeps its redirect only once a probe has gone through it.

mod ebpf;
mod iptables;
mod targets;
mod undo;

use anyhow::{Result, bail, ensure};
use ctrlmesh_pod::inject::BackendChoice;
use ctrlmesh_pod::installation::{INSTALLATION_FILE, InstallationRecord, RedirectBackend};

use self::iptables::Iptables;
use self::targets::RedirectTargets;
use crate::state::LockedStateDir;
use crate::{PodCgroup, probe};

/// Returns the backends that `choice` allows, in the order in which they are tried.
fn candidates(choice: BackendChoice) -> &'static [RedirectBackend] {
    match choice {
        BackendChoice::Auto => {
            &[RedirectBackend::Ebpf, RedirectBackend::IptablesNft, RedirectBackend::IptablesLegacy]
        }
        BackendChoice::Ebpf => &[RedirectBackend::Ebpf],
        BackendChoice::Iptables => &[RedirectBackend::IptablesNft, RedirectBackend::IptablesLegacy],
    }
}

/// Redirects what is `wanted` with the first backend that works, and records the installation under that backend. A
/// `previous` backend that is still in place is the only one tried, so a pod never has two.
pub fn establish(
    state: &LockedStateDir,
    choice: BackendChoice,
    cgroup: &PodCgroup,
    previous: Option<RedirectBackend>,
    wanted: &InstallationRecord,
) -> Result<InstallationRecord> {
    let mut candidates = candidates(choice).to_vec();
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
        let installation = InstallationRecord { backend, ..wanted.clone() };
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

/// Redirects with the backend of `installation`, which undoes its change unless the probes pass and the record is
/// written.
fn apply(state: &LockedStateDir, cgroup: &PodCgroup, installation: &InstallationRecord) -> Result<()> {
    let apiserver = installation.apiserver.iter().map(|endpoint| endpoint.address).collect();
    let mesh_proxy_uid = installation.intercepts.mesh_proxy_uid;
    let targets = RedirectTargets { apiserver, redirects: &installation.redirects, mesh_proxy_uid };
    let commit = || {
        // eBPF programs act only on the sockets of their cgroup, so a node's agent cannot probe them. `wait` does that
        // from inside the pod.
        if !matches!((installation.backend, cgroup), (RedirectBackend::Ebpf, PodCgroup::Foreign(_))) {
            probe::confirm_all(installation)?;
        }
        state.write(INSTALLATION_FILE, installation)
    };
    match Iptables::of(installation.backend, state) {
        Some(iptables) => iptables.apply(&targets, commit),
        None => ebpf::apply(state, cgroup, &targets, commit),
    }
}

/// Whether `backend` has a redirect in the calling thread's network namespace.
pub fn is_in_place(state: &LockedStateDir, backend: RedirectBackend) -> Result<bool> {
    match Iptables::of(backend, state) {
        Some(iptables) => iptables.is_in_place(),
        None => ebpf::is_in_place(state),
    }
}

/// Removes the `recorded` backend's redirect, its copy in the other kind of iptables, and whatever an install that was
/// killed left behind.
pub fn remove(state: &LockedStateDir, recorded: Option<RedirectBackend>) -> Result<()> {
    ebpf::remove(state)?;
    for &backend in candidates(BackendChoice::Iptables) {
        if let Some(iptables) = Iptables::of(backend, state)
            && (recorded == Some(backend)
                || recorded != Some(RedirectBackend::Ebpf) && iptables.is_in_place().unwrap_or(false))
        {
            iptables.remove()?;
        }
    }
    Ok(())
}

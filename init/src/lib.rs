//! Prepares a pod for ctrlmesh: redirects its apiserver connections to the agent, and makes its
//! clients trust the agent.
//!
//! Every function blocks, acts on the calling thread's network namespace, and keeps its state in
//! the [`Directories`] that it is given. An error, formatted with `{:#}`, is one sentence for a person.

mod apiserver;
mod capability;
mod certificate;
mod cgroup;
mod file;
mod network;
mod origin;
mod policy_file;
mod probe;
mod redirect;
mod socket_table;
mod state;
mod trust;
mod volumes;
mod wait;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ctrlmesh_pod::installation::{Backend, Endpoint, INSTALLATION_FILE, Installation};
use ctrlmesh_pod::intercept::Intercepts;

use crate::state::StateDir;

pub use crate::apiserver::{Apiserver, resolve};
pub use crate::certificate::Credentials;
pub use crate::cgroup::PodCgroup;
pub use crate::origin::{dialled, expect_redirects};
pub use crate::policy_file::PolicyFile;
pub use crate::redirect::BackendChoice;
pub use crate::volumes::Volumes;
pub use crate::wait::wait;

/// Where a pod's files are.
#[derive(Clone, Debug)]
pub struct Directories {
    /// The real service-account volume, at the path where the operator's containers also see it.
    pub service_account: PathBuf,
    /// What the operator's containers see in place of that volume.
    pub trust: PathBuf,
    /// The agent's private directory.
    pub state: PathBuf,
}

/// What [`install`] is to do.
#[derive(Clone, Debug)]
pub struct Options {
    /// Which mechanisms may redirect the pod.
    pub backend: BackendChoice,
    /// Where the eBPF programs attach.
    pub cgroup: PodCgroup,
    /// The ways in which clients reach the pod's one apiserver.
    pub apiserver: Vec<Apiserver>,
    /// The node's addresses, if known. A pod that has one of them is on the host network.
    pub node_ips: Vec<IpAddr>,
    /// Whether `ca.crt` also holds the cluster's CA.
    pub keep_cluster_ca: bool,
    /// Where the files are.
    pub directories: Directories,
    /// What else to intercept.
    pub extras: Extras,
}

/// What a pod asks to have intercepted besides its own apiserver, and where the files for that are.
#[derive(Clone, Debug, Default)]
pub struct Extras {
    /// What it asks for.
    pub intercepts: Intercepts,
    /// The volumes that those name.
    pub volumes: Volumes,
    /// Its policy, if that is a file. A pod that this puts under `writes: DryRun` is set up as a shadow.
    pub policy: Option<PolicyFile>,
}

/// Redirects the pod and fills its trust directory. Succeeds only once a connection to each of the
/// apiserver's addresses has arrived at the agent's port. Run again, it keeps what is in place.
///
/// On failure the redirect is as it was before the call.
pub fn install(options: &Options) -> Result<Installation> {
    let directories = &options.directories;
    network::ensure_pod_network(&options.node_ips)?;
    let apiserver = apiserver::resolve(&options.apiserver)?;
    trust::check(directories)?;

    let state = StateDir::create(&directories.state)?;
    let (previous, authority) = certify(&state, &apiserver)?;
    trust::publish(directories, &authority, options.keep_cluster_ca)?;
    let wanted = plan(apiserver, &options.extras, options.keep_cluster_ca, previous.as_ref())?;
    redirect::establish(&state, options.backend, &options.cgroup, previous.map(|it| it.backend), &wanted)
}

/// The part of [`install`] that a node's agent does, from the pod's network but outside its `cgroup`.
/// It touches none of the pod's volumes. [`wait`] does the rest, inside the pod.
pub fn install_from_node(
    backend: BackendChoice,
    cgroup: &Path,
    apiserver: &[Endpoint],
    node_ips: &[IpAddr],
    state_dir: &Path,
    extras: &Extras,
    keep_cluster_ca: bool,
) -> Result<Installation> {
    network::ensure_pod_network(node_ips)?;
    let state = StateDir::create(state_dir)?;
    let (previous, _) = certify(&state, apiserver)?;
    let (wanted, cgroup) = (
        plan(apiserver.to_vec(), extras, keep_cluster_ca, previous.as_ref())?,
        PodCgroup::Foreign(cgroup.to_owned()),
    );
    redirect::establish(&state, backend, &cgroup, previous.map(|it| it.backend), &wanted)
}

/// What to install, with a backend yet to be chosen.
fn plan(
    apiserver: Vec<Endpoint>,
    extras: &Extras,
    keep_cluster_ca: bool,
    previous: Option<&Installation>,
) -> Result<Installation> {
    let Extras { intercepts, volumes, policy } = extras;
    // Only the first install asks the policy: the operator may be running by now, as a shadow or not.
    let is_shadow = match previous {
        Some(previous) => previous.intercepts.is_shadow,
        None => policy.as_ref().is_some_and(PolicyFile::makes_shadow),
    };
    let intercepts = &Intercepts { is_shadow: is_shadow || intercepts.is_shadow, ..intercepts.clone() };
    let previous = previous.filter(|it| it.intercepts == *intercepts);
    let mut servers = Vec::new();
    for file in &intercepts.kubeconfigs {
        match volumes.kubeconfig(file, &apiserver) {
            Ok(kubeconfig) => {
                servers.extend(kubeconfig.entries.into_iter().filter(|it| !it.is_home).map(|it| it.server))
            }
            // The operator may be running, on what the file held before.
            Err(error) if previous.is_some() => tracing::warn!("{error:#}"),
            Err(error) => return Err(error),
        }
    }
    let mut diversions = intercepts.diversions(&servers);
    previous.inspect(|it| diversions.keep(&it.diversions));
    let intercepts = intercepts.clone();
    Ok(Installation {
        version: Installation::VERSION,
        backend: Backend::Ebpf,
        apiserver,
        intercepts,
        diversions,
        keep_cluster_ca,
    })
}

/// Returns the record of an earlier install, and the pod's CA, which is minted if need be.
fn certify(state: &StateDir, apiserver: &[Endpoint]) -> Result<(Option<Installation>, Vec<u8>)> {
    let previous: Option<Installation> = state.read(INSTALLATION_FILE, Installation::VERSION)?;
    if let Some(previous) = &previous {
        ensure_same_hosts(&previous.apiserver, apiserver)?;
    }
    // With no record, no install has finished, so no client can have loaded an earlier CA.
    let authority = match previous.as_ref().map(|_| certificate::stored(state)).transpose()?.flatten() {
        Some(authority) => authority,
        None => certificate::mint(state, apiserver)?,
    };
    Ok((previous, authority))
}

/// Returns what is installed, after proving with a connection that it still works.
pub fn status(state_dir: &Path) -> Result<Installation> {
    let missing = || format!("nothing is installed in {}; run `ctrlmesh-init install`", state_dir.display());
    let state = StateDir::open(state_dir)?.with_context(missing)?;
    let installation: Installation =
        state.read(INSTALLATION_FILE, Installation::VERSION)?.with_context(missing)?;
    ensure!(
        redirect::is_in_place(&state, installation.backend)?,
        "the {} redirect is missing from this network namespace; run `ctrlmesh-init install` again",
        installation.backend
    );
    probe::confirm_all(&installation)?;
    Ok(installation)
}

/// Removes the redirect and the keys, and points the trust directory at the cluster's own CA.
/// Returns what was installed, if anything was.
pub fn uninstall(directories: &Directories) -> Result<Option<Installation>> {
    let Some(state) = StateDir::open(&directories.state)? else { return Ok(None) };
    let installation: Option<Installation> = state.read(INSTALLATION_FILE, Installation::VERSION)?;
    redirect::remove(&state, installation.as_ref().map(|installation| installation.backend))?;
    trust::withdraw(directories)?;
    state.remove(INSTALLATION_FILE)?;
    certificate::remove(&state)?;
    Ok(installation)
}

/// The CA's key is gone, and running clients hold the CA, so a new name cannot be vouched for.
fn ensure_same_hosts(installed: &[Endpoint], wanted: &[Endpoint]) -> Result<()> {
    match wanted.iter().find(|new| installed.iter().all(|old| old.host != new.host)) {
        Some(new) => bail!(
            "this pod's CA was minted without the apiserver name {}; \
             recreate the pod, or run `ctrlmesh-init uninstall` first",
            new.host
        ),
        None => Ok(()),
    }
}

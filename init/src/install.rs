//! Installs, checks and removes a pod's redirect, certificates and trust directory.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ctrlmesh_pod::inject::BackendChoice;
use ctrlmesh_pod::installation::{ApiserverEndpoint, INSTALLATION_FILE, InstallationRecord, RedirectBackend};
use ctrlmesh_pod::intercept::Intercepts;

use crate::cgroup::PodCgroup;
use crate::options::{ExtraIntercepts, InstallOptions, PodDirectories};
use crate::policy_file::PolicyFile;
use crate::state::LockedStateDir;
use crate::{apiserver, certificate, network, probe, redirect, trust};

/// Redirects the pod and fills its trust directory. Succeeds only once a connection to each of the
/// apiserver's addresses has arrived at the agent's port. Run again, it keeps what is in place.
///
/// On failure the redirect is as it was before the call.
pub fn install(options: &InstallOptions) -> Result<InstallationRecord> {
    let directories = &options.directories;
    network::ensure_pod_network(&options.node_ips)?;
    let apiserver = with_aliases(apiserver::resolve(&options.apiserver)?, &options.extras.intercepts);
    trust::check(directories)?;

    let state = LockedStateDir::create(&directories.state)?;
    let (previous, authority) = load_or_mint_ca(&state, &apiserver, &options.extras.intercepts)?;
    trust::publish(directories, &authority, options.keep_cluster_ca)?;
    let wanted = wanted_installation(apiserver, &options.extras, options.keep_cluster_ca, previous.as_ref())?;
    redirect::establish(&state, options.backend, &options.cgroup, previous.map(|it| it.backend), &wanted)
}

/// Does the part of [`install`] that falls to a node's agent, from the pod's network but outside its `cgroup`. It
/// touches none of the pod's volumes. [`wait`](crate::wait()) does the rest, inside the pod.
pub fn install_from_node(
    backend: BackendChoice,
    cgroup: &Path,
    apiserver: &[ApiserverEndpoint],
    node_ips: &[IpAddr],
    state_dir: &Path,
    extras: &ExtraIntercepts,
    keep_cluster_ca: bool,
) -> Result<InstallationRecord> {
    network::ensure_pod_network(node_ips)?;
    let state = LockedStateDir::create(state_dir)?;
    let apiserver = with_aliases(apiserver.to_vec(), &extras.intercepts);
    let (previous, _) = load_or_mint_ca(&state, &apiserver, &extras.intercepts)?;
    let (wanted, cgroup) = (
        wanted_installation(apiserver, extras, keep_cluster_ca, previous.as_ref())?,
        PodCgroup::Foreign(cgroup.to_owned()),
    );
    redirect::establish(&state, backend, &cgroup, previous.map(|it| it.backend), &wanted)
}

/// Puts first the addresses that containers give for `apiserver`. The agent looks up the names that they give.
fn with_aliases(mut apiserver: Vec<ApiserverEndpoint>, intercepts: &Intercepts) -> Vec<ApiserverEndpoint> {
    for alias in &intercepts.apiserver_aliases {
        if let Some(address) = alias.address().filter(|new| apiserver.iter().all(|it| it.address != *new)) {
            apiserver.insert(0, ApiserverEndpoint { host: alias.host.clone(), address });
        }
    }
    apiserver
}

/// Works out what to install. The backend in the result is a placeholder, since it is chosen later.
fn wanted_installation(
    apiserver: Vec<ApiserverEndpoint>,
    extras: &ExtraIntercepts,
    keep_cluster_ca: bool,
    previous: Option<&InstallationRecord>,
) -> Result<InstallationRecord> {
    let ExtraIntercepts { intercepts, volumes, policy } = extras;
    // Only the first install asks the policy: the operator may be running by now, as a shadow or not.
    let is_shadow = match previous {
        Some(previous) => previous.intercepts.is_shadow,
        None => policy.as_ref().is_some_and(PolicyFile::makes_shadow),
    };
    let intercepts = &Intercepts { is_shadow: is_shadow || intercepts.is_shadow, ..intercepts.clone() };
    let previous = previous.filter(|it| it.intercepts == *intercepts);
    let mut servers = Vec::new();
    for file in &intercepts.kubeconfigs {
        match volumes.kubeconfig(file, &apiserver, &intercepts.apiserver_aliases) {
            Ok(kubeconfig) => {
                servers.extend(kubeconfig.entries.into_iter().filter(|it| !it.is_home).map(|it| it.server))
            }
            // The operator may be running, on what the file held before.
            Err(error) if previous.is_some() => tracing::warn!("{error:#}"),
            Err(error) => return Err(error),
        }
    }
    let mut redirects = intercepts.redirects(&servers);
    previous.inspect(|it| redirects.keep(&it.redirects));
    let intercepts = intercepts.clone();
    Ok(InstallationRecord {
        version: InstallationRecord::VERSION,
        backend: RedirectBackend::Ebpf,
        apiserver,
        intercepts,
        redirects,
        keep_cluster_ca,
    })
}

/// Returns the record of an earlier install, and the pod's CA, which is minted if need be.
fn load_or_mint_ca(
    state: &LockedStateDir,
    apiserver: &[ApiserverEndpoint],
    intercepts: &Intercepts,
) -> Result<(Option<InstallationRecord>, Vec<u8>)> {
    let previous: Option<InstallationRecord> = state.read(INSTALLATION_FILE, InstallationRecord::VERSION)?;
    if let Some(previous) = &previous {
        ensure_same_hosts(&previous.apiserver, apiserver)?;
    }
    // With no record, no install has finished, so no client can have loaded an earlier CA.
    let authority = match previous.as_ref().map(|_| certificate::stored(state)).transpose()?.flatten() {
        Some(authority) => authority,
        None => certificate::mint(state, apiserver, intercepts.apiserver_names().map(|it| it.host.as_str()))?,
    };
    Ok((previous, authority))
}

/// Returns what is installed, after proving with a connection that it still works.
pub fn status(state_dir: &Path) -> Result<InstallationRecord> {
    let missing = || format!("nothing is installed in {}; run `ctrlmesh-init install`", state_dir.display());
    let state = LockedStateDir::open(state_dir)?.with_context(missing)?;
    let installation: InstallationRecord =
        state.read(INSTALLATION_FILE, InstallationRecord::VERSION)?.with_context(missing)?;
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
pub fn uninstall(directories: &PodDirectories) -> Result<Option<InstallationRecord>> {
    let Some(state) = LockedStateDir::open(&directories.state)? else { return Ok(None) };
    let installation: Option<InstallationRecord> =
        state.read(INSTALLATION_FILE, InstallationRecord::VERSION)?;
    redirect::remove(&state, installation.as_ref().map(|installation| installation.backend))?;
    trust::withdraw(directories)?;
    state.remove(INSTALLATION_FILE)?;
    certificate::remove(&state)?;
    Ok(installation)
}

/// Refuses an apiserver name that the pod's certificate lacks. The CA's key is gone and running clients hold the CA, so
/// no new certificate can be signed.
fn ensure_same_hosts(installed: &[ApiserverEndpoint], wanted: &[ApiserverEndpoint]) -> Result<()> {
    match wanted.iter().find(|new| installed.iter().all(|old| old.host != new.host)) {
        Some(new) => bail!(
            "this pod's CA was minted without the apiserver name {}; \
             recreate the pod, or run `ctrlmesh-init uninstall` first",
            new.host
        ),
        None => Ok(()),
    }
}

//! Follows the pod's kubeconfigs: keeps a [`RemoteApiserver`] for each server, and the operator's copy of each file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ctrlmesh_init::InterceptVolumes;
use ctrlmesh_pod::installation::{CA_FILE, InstallationRecord};
use ctrlmesh_pod::intercept::KubeconfigFile;
use ctrlmesh_pod::kubeconfig::{Kubeconfig, KubeconfigCluster, PemSource, ServerAddress};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::cluster::ClusterId;
use futures_util::future::join_all;
use rustls::RootCertStore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{error, info};

use super::client_certificates::PemIdentity;
use super::paths::GatewayPaths;
use super::remote::{RemoteApiserver, RemoteConfig};
use super::table::ClusterTable;
use crate::budget::PodBudget;
use crate::file_poller::{FilePoller, POLL_INTERVAL};
use crate::state::StateDir;
use crate::tls;
use crate::upstream::Resolver;
use crate::volume_copies::{CopyDirectory, FileCopies};

const PROBE_INTERVAL: Duration = Duration::from_secs(10);

/// Follows the kubeconfigs that a pod names.
pub struct KubeconfigFollower {
    pub clusters: Arc<ClusterTable>,
    pub installation: InstallationRecord,
    pub state: StateDir,
    pub volumes: InterceptVolumes,
    pub resolver: Arc<Resolver>,
    pub budget: Option<Arc<PodBudget>>,
}

/// What has been read of the kubeconfigs, and made of them.
#[derive(Default)]
struct KubeconfigFiles {
    /// The last good version of each file.
    loaded: Vec<Option<LoadedKubeconfig>>,
    /// What the operator sees, by volume.
    copies: BTreeMap<String, FileCopies>,
    poller: FilePoller,
}

struct LoadedKubeconfig {
    kubeconfig: Kubeconfig,
    /// The CAs and the client certificates of each of its clusters.
    secrets: Vec<(RootCertStore, Vec<PemIdentity>)>,
}

fn log_failure(error: &anyhow::Error) {
    error!(error = format!("{error:#}"), in_force = "its last good version", "kubeconfig rejected");
}

impl KubeconfigFollower {
    /// Puts the operator's copies in place, and adds to `tasks` what keeps them up to date.
    pub fn start(self, tasks: &mut JoinSet<()>) -> Result<()> {
        let count = self.installation.intercepts.kubeconfigs.len();
        if count == 0 {
            return Ok(());
        }
        self.clusters.servers.lock().paths = GatewayPaths::open(&self.state)?;
        let mut files =
            KubeconfigFiles { loaded: (0..count).map(|_| None).collect(), ..KubeconfigFiles::default() };
        let mut failures = self.reload(&mut files);
        // A file that is broken now keeps no other cluster waiting, if an earlier agent has left its copy.
        self.publish(&files).map_err(|error| failures.drain(..).next().unwrap_or(error))?;
        failures.iter().for_each(log_failure);
        tasks.spawn(probe(self.clusters.clone()));
        tasks.spawn(async move {
            let mut last_failure = None;
            loop {
                sleep(POLL_INTERVAL).await;
                if files.poller.has_changed() {
                    self.reload(&mut files).iter().for_each(log_failure);
                }
                let failure = self.publish(&files).err().map(|error| format!("{error:#}"));
                if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                    error!(error, "cannot update the operator's copy of a kubeconfig");
                }
                last_failure = failure;
            }
        });
        Ok(())
    }

    /// Reads every file again, and returns what was wrong. The agent knows of a new key before the operator can.
    fn reload(&self, files: &mut KubeconfigFiles) -> Vec<anyhow::Error> {
        let (named, mut failures) = (&self.installation.intercepts.kubeconfigs, Vec::new());
        for (index, file) in named.iter().enumerate() {
            match self
                .load(index, file, files)
                .with_context(|| format!("cannot intercept the kubeconfig {}", file.at))
            {
                Ok(loaded) => files.loaded[index] = Some(loaded),
                Err(error) => failures.push(error),
            }
        }
        let revised = self.revise_remotes(files);
        for (file, loaded) in named.iter().zip(&files.loaded) {
            let copy = loaded.as_ref().zip(revised.as_ref().ok()).map(|(loaded, authorities)| {
                loaded
                    .kubeconfig
                    .copy_for_operator(|entry| authorities.get(&entry.server).cloned().unwrap_or_default())
            });
            files.copies.entry(file.at.volume.clone()).or_default().insert(file.at.path.clone(), copy);
        }
        info!(rejected = failures.len(), "kubeconfigs read");
        failures.extend(revised.err());
        failures
    }

    fn load(
        &self,
        index: usize,
        file: &KubeconfigFile,
        files: &mut KubeconfigFiles,
    ) -> Result<LoadedKubeconfig> {
        let installation = &self.installation;
        let (home, aliases) = (&installation.apiserver, &installation.intercepts.apiserver_aliases);
        let kubeconfig = Kubeconfig::parse(&files.poller.read(&self.volumes, &file.at)?, file, home, aliases)
            .map_err(|why| anyhow!(why))?;
        let others =
            files.loaded.iter().enumerate().filter(|(other, _)| *other != index).flat_map(|(_, it)| it);
        let known: Vec<_> = others.flat_map(|it| &it.kubeconfig.entries).chain(&kubeconfig.entries).collect();
        let mut secrets = Vec::new();
        for entry in &kubeconfig.entries {
            let KubeconfigCluster { name, server, is_home, .. } = entry;
            ensure!(
                *is_home || installation.redirects.cover(server),
                "cluster {name} has moved to {server}, which is not redirected; replace the pod"
            );
            if let Some(conflict) = known.iter().find_map(|it| entry.conflict(it)) {
                bail!(conflict);
            }
            secrets.push(
                read_secrets(entry, &self.volumes, &mut files.poller)
                    .with_context(|| format!("cluster {name}"))?,
            );
        }
        Ok(LoadedKubeconfig { kubeconfig, secrets })
    }

    /// Returns the CA that the operator is to trust for each server.
    fn revise_remotes(&self, files: &KubeconfigFiles) -> Result<BTreeMap<ServerAddress, String>> {
        let entries =
            || files.loaded.iter().flatten().flat_map(|it| it.kubeconfig.entries.iter().zip(&it.secrets));
        let mut authorities = BTreeMap::new();
        for (first, _) in entries() {
            let server = &first.server;
            if authorities.contains_key(server) {
                continue;
            }
            if first.is_home {
                authorities.insert(
                    server.clone(),
                    String::from_utf8(self.state.read(CA_FILE)?.unwrap_or_default())?,
                );
                continue;
            }
            let alike = || entries().filter(|(entry, _)| entry.server == *server);
            let mut clusters: Vec<_> =
                alike().map(|(it, _)| (ClusterId::Other(it.name.clone()), it.gateway.clone())).collect();
            clusters.sort_by_key(|(_, path)| path.depth());
            let roots = Arc::new(alike().flat_map(|(_, (roots, _))| roots.roots.iter().cloned()).collect());
            let remote_config = RemoteConfig {
                clusters,
                tls_name: first.tls_name.clone().unwrap_or_else(|| server.host.clone()),
                roots,
            };
            let remote = match self.clusters.remote(server) {
                Some(remote) => remote,
                None => Arc::new(RemoteApiserver::open(
                    &self.state,
                    self.resolver.clone(),
                    self.budget.clone(),
                    server.clone(),
                    remote_config.clone(),
                )?),
            };
            remote.revise(
                remote_config,
                alike().flat_map(|(_, (_, identities))| identities.clone()).collect(),
            )?;
            authorities.insert(server.clone(), remote.authority.clone());
            self.clusters.servers.lock().remotes.insert(server.clone(), remote);
        }
        let mut servers = self.clusters.servers.lock();
        servers.paths.learn(&self.state, entries().map(|(entry, _)| entry))?;
        servers.listed = authorities.keys().cloned().collect();
        Ok(authorities)
    }

    fn publish(&self, files: &KubeconfigFiles) -> Result<()> {
        let volumes = &self.volumes;
        files.copies.iter().try_for_each(|(volume, copies)| {
            CopyDirectory::open(volumes, volume)?.cache(volumes, volume, "".as_ref(), copies)
        })
    }
}

fn read_secrets(
    entry: &KubeconfigCluster,
    volumes: &InterceptVolumes,
    poller: &mut FilePoller,
) -> Result<(RootCertStore, Vec<PemIdentity>)> {
    let mut read = |material: &PemSource| match material {
        PemSource::Data(data) => Ok(data.clone()),
        PemSource::File(at) => poller.read(volumes, at),
    };
    let roots = match &entry.authority {
        Some(authority) => tls::roots(&read(authority)?).map_err(|error| anyhow!("its CA {error}"))?,
        None if entry.is_home => RootCertStore::empty(),
        None => tls::public_roots().clone(),
    };
    let mut identities = Vec::new();
    for [certificate, key] in &entry.identities {
        let pem = [read(certificate)?, read(key)?];
        tls::identity(&pem[0], &pem[1]).context("its client certificate is unusable")?;
        identities.push(pem.map(|it| String::from_utf8_lossy(&it).into_owned()));
    }
    Ok((roots, identities))
}

/// Keeps a connection to each server, so that one that the operator has yet to call is reported too. It sends no request.
async fn probe(clusters: Arc<ClusterTable>) {
    let (health, mut shown) = (&clusters.health, BTreeSet::new());
    loop {
        let remotes: Vec<_> = {
            let servers = clusters.servers.lock();
            servers.listed.iter().filter_map(|it| servers.remotes.get(it).cloned()).collect()
        };
        let listed: BTreeSet<_> = remotes.iter().flat_map(|it| it.clusters()).map(|(name, _)| name).collect();
        shown.difference(&listed).for_each(|gone: &ClusterId| health.forget(gone));
        shown = listed;
        let probes = remotes.iter().map(async |remote| {
            let reached = async { remote.upstream(None)?.reach().await }.await;
            for (name, path) in remote.clusters() {
                match &reached {
                    Err(Refusal::Unreachable(why)) => health.missed(&name, why.clone()),
                    // That a gateway is there says nothing of what lies behind it.
                    _ if path.depth() > 0 => {}
                    _ => health.connected(&name),
                }
            }
        });
        join_all(probes).await;
        sleep(PROBE_INTERVAL).await;
    }
}

//! Follows the pod's kubeconfigs: keeps a [`Remote`] for each server, and the operator's copy of each file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ctrlmesh_pod::installation::AUTHORITY_FILE;
use ctrlmesh_pod::intercept::KubeconfigFile;
use ctrlmesh_pod::kubeconfig::{Entry, Kubeconfig, Server};
use ctrlmesh_policy::refusal::Refusal;
use futures_util::future::join_all;
use rustls::RootCertStore;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{error, info};

use super::keyring::Pem;
use super::lock;
use super::paths::Paths;
use super::remote::{Remote, Terms};
use crate::pod::Pod;
use crate::shadow::{Copies, Dir};
use crate::tls;
use crate::watched::{POLL_INTERVAL, Watched};

const PROBE_INTERVAL: Duration = Duration::from_secs(10);

struct Follower {
    pod: Arc<Pod>,
    /// The last good version of each file.
    files: Vec<Option<Loaded>>,
    /// What the operator sees, by volume.
    copies: BTreeMap<String, Copies>,
}

struct Loaded {
    kubeconfig: Kubeconfig,
    /// For each of its entries.
    secrets: Vec<(RootCertStore, Vec<Pem>)>,
}

/// Puts the operator's copies in place, and adds to `tasks` what keeps them up to date.
pub fn follow(pod: &Arc<Pod>, tasks: &mut JoinSet<()>) -> Result<()> {
    let count = pod.installation.intercepts.kubeconfigs.len();
    if count == 0 {
        return Ok(());
    }
    lock(&pod.clusters.servers).paths = Paths::open(&pod.state)?;
    let mut follower =
        Follower { pod: pod.clone(), files: (0..count).map(|_| None).collect(), copies: BTreeMap::new() };
    let mut watched = Watched::new(pod.volumes.clone());
    let mut failures = follower.reload(&mut watched);
    // A file that is broken now keeps no other cluster waiting, if an earlier agent has left its copy.
    follower.publish().map_err(|error| failures.drain(..).next().unwrap_or(error))?;
    failures.iter().for_each(complain);

    tasks.spawn(async move {
        let mut last_failure = None;
        loop {
            sleep(POLL_INTERVAL).await;
            if watched.has_changed() {
                follower.reload(&mut watched).iter().for_each(complain);
            }
            let failure = follower.publish().err().map(|error| format!("{error:#}"));
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                error!(error, "cannot update the operator's copy of a kubeconfig");
            }
            last_failure = failure;
        }
    });
    tasks.spawn(probe(pod.clone()));
    Ok(())
}

fn complain(error: &anyhow::Error) {
    error!(error = format!("{error:#}"), in_force = "its last good version", "kubeconfig rejected");
}

impl Follower {
    /// Reads every file again, and returns what was wrong. The agent knows of a new key before the operator can.
    fn reload(&mut self, watched: &mut Watched) -> Vec<anyhow::Error> {
        let (pod, mut failures) = (self.pod.clone(), Vec::new());
        let files = &pod.installation.intercepts.kubeconfigs;
        for (index, file) in files.iter().enumerate() {
            match self
                .load(index, file, watched)
                .with_context(|| format!("cannot intercept the kubeconfig {}", file.at))
            {
                Ok(loaded) => self.files[index] = Some(loaded),
                Err(error) => failures.push(error),
            }
        }
        let revised = self.revise_remotes();
        for (file, loaded) in files.iter().zip(&self.files) {
            let copy = loaded.as_ref().zip(revised.as_ref().ok()).map(|(loaded, authorities)| {
                loaded.kubeconfig.shadow(|entry| authorities.get(&entry.server).cloned().unwrap_or_default())
            });
            self.copies.entry(file.at.volume.clone()).or_default().insert(file.at.path.clone(), copy);
        }
        info!(rejected = failures.len(), "kubeconfigs read");
        failures.extend(revised.err());
        failures
    }

    fn load(&self, index: usize, file: &KubeconfigFile, watched: &mut Watched) -> Result<Loaded> {
        let installation = &self.pod.installation;
        let kubeconfig = Kubeconfig::parse(&watched.read(&file.at)?, file, &installation.apiserver)
            .map_err(|why| anyhow!(why))?;
        let others =
            self.files.iter().enumerate().filter(|(other, _)| *other != index).flat_map(|(_, it)| it);
        let known: Vec<_> = others.flat_map(|it| &it.kubeconfig.entries).chain(&kubeconfig.entries).collect();
        let mut secrets = Vec::new();
        for entry in &kubeconfig.entries {
            let Entry { name, server, is_home, .. } = entry;
            ensure!(
                *is_home || installation.diversions.cover(server),
                "cluster {name} has moved to {server}, which is not redirected; replace the pod"
            );
            if let Some(conflict) = known.iter().find_map(|it| entry.conflict(it)) {
                bail!(conflict);
            }
            secrets.push(read_secrets(entry, watched).with_context(|| format!("cluster {name}"))?);
        }
        Ok(Loaded { kubeconfig, secrets })
    }

    /// Returns the CA that the operator is to trust for each server.
    fn revise_remotes(&self) -> Result<BTreeMap<Server, String>> {
        let entries =
            || self.files.iter().flatten().flat_map(|it| it.kubeconfig.entries.iter().zip(&it.secrets));
        let (pod, mut authorities) = (&self.pod, BTreeMap::new());
        for (first, _) in entries() {
            let server = &first.server;
            if authorities.contains_key(server) {
                continue;
            }
            if first.is_home {
                authorities.insert(
                    server.clone(),
                    String::from_utf8(pod.state.read(AUTHORITY_FILE)?.unwrap_or_default())?,
                );
                continue;
            }
            let alike = || entries().filter(|(entry, _)| entry.server == *server);
            let mut clusters: Vec<_> = alike().map(|(it, _)| (it.name.clone(), it.gateway.clone())).collect();
            clusters.sort_by_key(|(_, path)| path.depth());
            let roots = Arc::new(alike().flat_map(|(_, (roots, _))| roots.roots.iter().cloned()).collect());
            let terms = Terms {
                clusters,
                tls_name: first.tls_name.clone().unwrap_or_else(|| server.host.clone()),
                roots,
            };
            let remote = match pod.clusters.remote(server) {
                Some(remote) => remote,
                None => Arc::new(Remote::open(pod, server.clone(), terms.clone())?),
            };
            remote.revise(terms, alike().flat_map(|(_, (_, identities))| identities.clone()).collect())?;
            authorities.insert(server.clone(), remote.authority.clone());
            lock(&pod.clusters.servers).remotes.insert(server.clone(), remote);
        }
        let mut servers = lock(&pod.clusters.servers);
        servers.paths.learn(&pod.state, entries().map(|(entry, _)| entry))?;
        servers.listed = authorities.keys().cloned().collect();
        Ok(authorities)
    }

    fn publish(&self) -> Result<()> {
        let volumes = &self.pod.volumes;
        self.copies.iter().try_for_each(|(volume, copies)| {
            Dir::open(volumes, volume)?.mirror(volumes, volume, "".as_ref(), copies)
        })
    }
}

fn read_secrets(entry: &Entry, watched: &mut Watched) -> Result<(RootCertStore, Vec<Pem>)> {
    let roots = match &entry.authority {
        Some(authority) => {
            tls::roots(&watched.material(authority)?).map_err(|error| anyhow!("its CA {error}"))?
        }
        None if entry.is_home => RootCertStore::empty(),
        None => tls::public_roots().clone(),
    };
    let mut identities = Vec::new();
    for [certificate, key] in &entry.identities {
        let pem = [watched.material(certificate)?, watched.material(key)?];
        tls::identity(&pem[0], &pem[1]).context("its client certificate is unusable")?;
        identities.push(pem.map(|it| String::from_utf8_lossy(&it).into_owned()));
    }
    Ok((roots, identities))
}

/// Keeps a connection to each server, so that one that the operator has yet to call is reported too. It sends no request.
async fn probe(pod: Arc<Pod>) {
    let (sightings, mut shown) = (&pod.clusters.sightings, BTreeSet::new());
    loop {
        let remotes: Vec<_> = {
            let servers = lock(&pod.clusters.servers);
            servers.listed.iter().filter_map(|it| servers.remotes.get(it).cloned()).collect()
        };
        let listed: BTreeSet<_> = remotes.iter().flat_map(|it| it.clusters()).map(|(name, _)| name).collect();
        shown.difference(&listed).for_each(|gone: &String| sightings.forget(gone));
        shown = listed;
        let probes = remotes.iter().map(async |remote| {
            let reached = async { remote.upstream(&pod, None)?.reach().await }.await;
            for (name, path) in remote.clusters() {
                match &reached {
                    Err(Refusal::Unreachable(why)) => sightings.missed(&name, why.clone()),
                    // That a gateway is there says nothing of what lies behind it.
                    _ if path.depth() > 0 => {}
                    _ => sightings.connected(&name),
                }
            }
        });
        join_all(probes).await;
        sleep(PROBE_INTERVAL).await;
    }
}

//! Finds the addresses of other clusters and outside hosts.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, read_to_string};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use ctrlmesh_pod::installation::{ADMIN_PORT, ApiserverEndpoint, EGRESS_PORT, PROXY_PORT};
use ctrlmesh_pod::kubeconfig::ServerAddress;
use ctrlmesh_policy::egress::{in_hosts_file, may_stand_in, qualify};
use futures_util::FutureExt;
use futures_util::future::Shared;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// How long an answer is reused. The C library does not give its TTL.
const LIFETIME: Duration = Duration::from_secs(5);
/// Each lookup has a thread, so that one whose DNS server is dead holds up no other.
const MAX_PENDING: usize = 64;
/// The hosts file is read only so far, since a container can write to it.
const MAX_HOSTS_BYTES: u64 = 256 << 10;

type DnsLookup = Shared<oneshot::Receiver<Result<Vec<IpAddr>, String>>>;

/// Resolves host names as the pod would, and remembers the answers briefly.
pub struct Resolver {
    /// Set in node mode, where this process's files are not the pod's.
    pod: Option<PodNames>,
    /// The addresses of the pod's own apiserver, which are never returned: a connection to them would bypass the shard.
    home: Vec<SocketAddr>,
    recent: Mutex<HashMap<String, (Instant, DnsLookup)>>,
}

/// What a pod's own resolver would go by.
pub struct PodNames {
    pub hosts_file: PathBuf,
    pub namespace: String,
}

impl Resolver {
    pub fn new(pod: Option<PodNames>, home: &[ApiserverEndpoint]) -> Self {
        Self { pod, home: home.iter().map(|it| it.address).collect(), recent: Mutex::default() }
    }

    /// The addresses of `server`, with `first` first if it is one of them.
    pub async fn resolve(&self, server: &ServerAddress, first: Option<IpAddr>) -> Result<Vec<SocketAddr>> {
        let mut ips = match server.address() {
            Some(address) => vec![address.ip()],
            None => {
                self.look_up(&server.host).await.with_context(|| format!("cannot resolve {}", server.host))?
            }
        };
        if let Some(first) = first {
            ensure!(may_stand_in(&ips, first), "{first} is no address of {}", server.host);
        }
        ips.sort_by_key(|ip| Some(*ip) != first);
        let is_own = |it: &SocketAddr| {
            (it.ip().is_loopback() || it.ip().is_unspecified())
                && [ADMIN_PORT, PROXY_PORT, EGRESS_PORT].contains(&it.port())
        };
        let addresses = ips.into_iter().map(|ip| SocketAddr::new(ip.to_canonical(), server.port));
        let addresses: Vec<_> = addresses.filter(|it| !is_own(it) && !self.home.contains(it)).collect();
        ensure!(!addresses.is_empty(), "{server} is the agent itself, or the pod's own apiserver");
        Ok(addresses)
    }

    /// The other addresses of `server`, if `dialled` is one of them: those that its client would have tried next.
    pub async fn alternatives(&self, server: &ServerAddress, dialled: IpAddr) -> Vec<SocketAddr> {
        let addresses = self.resolve(server, Some(dialled)).await.unwrap_or_default();
        addresses
            .split_first()
            .filter(|(first, _)| first.ip() == dialled)
            .map_or_else(Vec::new, |(_, rest)| rest.to_vec())
    }

    async fn look_up(&self, name: &str) -> Result<Vec<IpAddr>> {
        let Some(PodNames { hosts_file, namespace }) = &self.pod else {
            return self.ask(name.to_owned()).await;
        };
        let hosts = File::open(hosts_file).and_then(|file| read_to_string(file.take(MAX_HOSTS_BYTES)));
        let listed = in_hosts_file(&hosts.unwrap_or_default(), name);
        if listed.is_empty() { self.ask(qualify(name, namespace)).await } else { Ok(listed) }
    }

    async fn ask(&self, name: String) -> Result<Vec<IpAddr>> {
        let lookup = {
            let mut recent = self.recent.lock();
            let is_pending = |lookup: &DnsLookup| lookup.clone().now_or_never().is_none();
            recent.retain(|_, (asked, lookup)| asked.elapsed() < LIFETIME || is_pending(lookup));
            match recent.get(&name) {
                Some((_, lookup)) => lookup.clone(),
                None => {
                    ensure!(
                        recent.values().filter(|it| is_pending(&it.1)).count() < MAX_PENDING,
                        "too many lookups are under way"
                    );
                    let lookup = start(name.clone())?;
                    recent.insert(name, (Instant::now(), lookup.clone()));
                    lookup
                }
            }
        };
        lookup.await?.map_err(|why| anyhow!(why))
    }
}

/// The thread inherits the pod's network namespace.
fn start(name: String) -> Result<DnsLookup> {
    let (answer, lookup) = oneshot::channel();
    let work = move || {
        let found = (name.as_str(), 0).to_socket_addrs().map(|all| all.map(|it| it.ip()).collect());
        // The pod may have gone.
        let _ = answer.send(found.map_err(|error| error.to_string()));
    };
    std::thread::Builder::new().name("lookup".to_owned()).spawn(work)?;
    Ok(lookup.shared())
}

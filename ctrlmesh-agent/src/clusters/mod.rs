//! The operator's other clusters: the servers of its kubeconfigs, and what lies behind gateways.

mod keyring;
mod kubeconfigs;
mod paths;
mod remote;
mod sightings;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ctrlmesh_pod::gateway::{Gateway, Inner};
use ctrlmesh_pod::intercept::Intercepts;
use ctrlmesh_pod::kubeconfig::Server;
use ctrlmesh_policy::refusal::Refusal;

use self::paths::Paths;
use self::sightings::Sightings;
use crate::pipeline::Route;
use crate::pod::Pod;

pub use self::kubeconfigs::follow;
pub use self::remote::{Caller, Remote};

pub struct Clusters {
    is_on: bool,
    /// They hold on every server.
    gateways: Vec<Gateway>,
    servers: Mutex<Servers>,
    pub sightings: Arc<Sightings>,
}

/// What the kubeconfigs say.
#[derive(Default)]
struct Servers {
    /// One that has left them stays: an operator that read its kubeconfig once goes on using it.
    remotes: BTreeMap<Server, Arc<Remote>>,
    /// Those that they have now.
    listed: Vec<Server>,
    paths: Paths,
}

impl Clusters {
    pub fn new(intercepts: &Intercepts) -> Self {
        Self {
            is_on: !intercepts.kubeconfigs.is_empty() || !intercepts.gateways.is_empty(),
            gateways: intercepts.gateways.clone(),
            servers: Mutex::default(),
            sightings: Arc::default(),
        }
    }

    /// Whether the pod names any cluster but its own.
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn remote(&self, server: &Server) -> Option<Arc<Remote>> {
        lock(&self.servers).remotes.get(server).cloned()
    }

    /// Where a request for `path` goes, and its path there if that is below a gateway. `named` is from its header.
    pub fn route(
        &self,
        pod: &Pod,
        caller: Option<&Caller>,
        named: Option<&Gateway>,
        path: &str,
    ) -> Result<(Route, Option<String>), Refusal> {
        let (upstream, cluster) =
            caller.map_or_else(|| Ok((pod.upstream.clone(), String::new())), |it| it.way(pod))?;
        let paths = lock(&self.servers).paths.on(caller.map(Caller::server));
        let mut gateways: Vec<_> = paths.iter().chain(&self.gateways).chain(named).collect();
        gateways.sort_by_key(|it| std::cmp::Reverse(it.depth()));
        let inner = gateways
            .into_iter()
            .find_map(|it| it.open(path).transpose())
            .transpose()
            .map_err(Refusal::BadRequest)?;
        Ok(match inner {
            Some(Inner { cluster, prefix, path }) => {
                (Route { upstream, cluster, prefix: prefix.to_owned() }, Some(path))
            }
            None => (Route { upstream, cluster, prefix: String::new() }, None),
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

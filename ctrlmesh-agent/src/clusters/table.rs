//! The servers and gateways that a pod knows, and the route to each.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ctrlmesh_pod::gateway::{Gateway, Inner};
use ctrlmesh_pod::intercept::Intercepts;
use ctrlmesh_pod::kubeconfig::Server;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::cluster::ClusterId;

use crate::call::Route;
use crate::cluster_health::ClusterHealthTable;
use super::lock::lock;
use super::paths::Paths;
use super::remote::{Caller, Remote};

/// The clusters that a pod calls besides its own.
pub struct Clusters {
    is_on: bool,
    /// The gateways that the pod's annotation names. They apply on every server.
    gateways: Vec<Gateway>,
    pub(super) servers: Mutex<Servers>,
    pub health: Arc<ClusterHealthTable>,
}

impl Clusters {
    pub fn new(intercepts: &Intercepts) -> Self {
        Self {
            is_on: !intercepts.kubeconfigs.is_empty() || !intercepts.gateways.is_empty(),
            gateways: intercepts.gateways.clone(),
            servers: Mutex::default(),
            health: Arc::default(),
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
        home: &Route,
        caller: Option<&Caller>,
        named: Option<&Gateway>,
        path: &str,
    ) -> Result<(Arc<Route>, Option<String>), Refusal> {
        let (upstream, cluster) =
            caller.map_or_else(|| Ok((home.upstream.clone(), ClusterId::Home)), Caller::upstream)?;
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
                (home.to_cluster(upstream, ClusterId::Other(cluster), prefix.to_owned(), self.health.clone()), Some(path))
            }
            None => (home.to_cluster(upstream, cluster, String::new(), self.health.clone()), None),
        })
    }
}

/// The servers that the pod's kubeconfigs name, or have named.
#[derive(Default)]
pub(super) struct Servers {
    /// A server stays here after it has left the kubeconfigs, since an operator that read its kubeconfig once goes on using it.
    pub(super) remotes: BTreeMap<Server, Arc<Remote>>,
    /// The servers that the kubeconfigs name now.
    pub(super) listed: Vec<Server>,
    pub(super) paths: Paths,
}

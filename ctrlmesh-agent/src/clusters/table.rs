//! The servers and gateways that a pod knows, and the route to each.

use std::collections::BTreeMap;
use std::sync::Arc;

use ctrlmesh_pod::gateway::{Gateway, GatewayRequest};
use ctrlmesh_pod::intercept::Intercepts;
use ctrlmesh_pod::kubeconfig::ServerAddress;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::cluster::ClusterId;
use parking_lot::Mutex;

use super::paths::GatewayPaths;
use super::remote::{RemoteApiserver, RemoteConnection};
use crate::call::UpstreamRoute;
use crate::cluster_health::ClusterHealthTable;

/// The clusters that a pod calls besides its own.
pub struct ClusterTable {
    is_on: bool,
    /// The gateways that the pod's annotation names. They apply on every server.
    gateways: Vec<Gateway>,
    pub(super) servers: Mutex<RemoteServers>,
    pub health: Arc<ClusterHealthTable>,
}

impl ClusterTable {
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

    pub fn remote(&self, server: &ServerAddress) -> Option<Arc<RemoteApiserver>> {
        self.servers.lock().remotes.get(server).cloned()
    }

    /// Where a request for `path` goes, and its path there if that is below a gateway. `named` is from its header.
    pub fn route(
        &self,
        home: &UpstreamRoute,
        caller: Option<&RemoteConnection>,
        named: Option<&Gateway>,
        path: &str,
    ) -> Result<(Arc<UpstreamRoute>, Option<String>), Refusal> {
        let (upstream, cluster) = caller
            .map_or_else(|| Ok((home.upstream.clone(), ClusterId::Home)), RemoteConnection::upstream)?;
        let paths = self.servers.lock().paths.on(caller.map(RemoteConnection::server));
        let mut gateways: Vec<_> = paths.iter().chain(&self.gateways).chain(named).collect();
        gateways.sort_by_key(|it| std::cmp::Reverse(it.depth()));
        let inner = gateways
            .into_iter()
            .find_map(|it| it.strip_prefix(path).transpose())
            .transpose()
            .map_err(Refusal::BadRequest)?;
        Ok(match inner {
            Some(GatewayRequest { cluster, prefix, path }) => (
                home.to_cluster(upstream, ClusterId::Other(cluster), prefix.to_owned(), self.health.clone()),
                Some(path),
            ),
            None => (home.to_cluster(upstream, cluster, String::new(), self.health.clone()), None),
        })
    }
}

/// The servers that the pod's kubeconfigs name, or have named.
#[derive(Default)]
pub(super) struct RemoteServers {
    /// A server stays here after it has left the kubeconfigs, since an operator that read its kubeconfig once goes on using it.
    pub(super) remotes: BTreeMap<ServerAddress, Arc<RemoteApiserver>>,
    /// The servers that the kubeconfigs name now.
    pub(super) listed: Vec<ServerAddress>,
    pub(super) paths: GatewayPaths,
}

//! Every path below which a kubeconfig has ever had a cluster.
//!
//! An operator that read its kubeconfig once goes on using such a path. If the agent forgot it, the requests below it
//! would not look like requests for resources, and would pass unfiltered.

use anyhow::{Context, Result};
use ctrlmesh_pod::gateway::Gateway;
use ctrlmesh_pod::kubeconfig::{KubeconfigCluster, ServerAddress};
use serde::{Deserialize, Serialize};

use crate::state::StateDir;

const FILE: &str = "cluster-paths.json";

#[derive(Default)]
pub struct GatewayPaths(Vec<GatewayPath>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct GatewayPath {
    /// `None` for the pod's own apiserver.
    server: Option<String>,
    path: String,
    cluster: String,
}

impl GatewayPaths {
    pub fn open(state: &StateDir) -> Result<Self> {
        let stored = state.read(FILE)?.map(|it| serde_json::from_slice(&it)).transpose();
        Ok(Self(stored.with_context(|| format!("{FILE} is damaged; replace the pod"))?.unwrap_or_default()))
    }

    pub fn learn<'a>(
        &mut self,
        state: &StateDir,
        entries: impl Iterator<Item = &'a KubeconfigCluster>,
    ) -> Result<()> {
        let mut paths = self.0.clone();
        for entry in entries.filter(|it| it.gateway.depth() > 0) {
            let server = (!entry.is_home).then(|| entry.server.to_string());
            let new = GatewayPath { server, path: entry.gateway.to_string(), cluster: entry.name.clone() };
            match paths.iter_mut().find(|it| (&it.server, &it.path) == (&new.server, &new.path)) {
                Some(known) => *known = new,
                None => paths.push(new),
            }
        }
        if paths != self.0 {
            state.write(FILE, &serde_json::to_vec(&paths)?)?;
            self.0 = paths;
        }
        Ok(())
    }

    /// The paths on `server`, or on the pod's own apiserver if that is `None`.
    pub fn on(&self, server: Option<&ServerAddress>) -> Vec<Gateway> {
        let server = server.map(ToString::to_string);
        self.0
            .iter()
            .filter(|it| it.server == server)
            .map(|it| Gateway::fixed(&it.path, &it.cluster))
            .collect()
    }
}

//! Lets the tests in a virtual machine use a cluster outside it. Emulated, an apiserver takes minutes to start.

use std::sync::{Arc, Mutex};
use std::{env, fs};

use anyhow::Result;
use serde_json::json;

use super::control_plane::{ADMIN_TOKEN, PORT};
use super::{Cluster, ClusterState, ClusterTrust};
use crate::client::Client;
use crate::network::Addresses;

/// Names a file that holds the [`Cluster::connection_info`] of a cluster in another process.
const CONNECTION_FILE_VARIABLE: &str = "CTRLMESH_EXTERNAL_CLUSTER";

impl Cluster {
    /// The addresses, version and CA, to write to a file. Another process uses this cluster as its [`Self::shared`] one
    /// if `CTRLMESH_EXTERNAL_CLUSTER` names that file. Names are unique only within a process, so give it to only one.
    pub fn connection_info(&self) -> String {
        json!([self.0.service.v4, self.0.service.v6, self.0.minor_version, self.ca()]).to_string()
    }

    pub(super) fn external() -> Result<Option<Self>> {
        let Some(file) = env::var_os(CONNECTION_FILE_VARIABLE) else { return Ok(None) };
        let (v4, v6, minor_version, ca): (_, _, _, String) = serde_json::from_slice(&fs::read(file)?)?;
        let service = Addresses { v4, v6 };
        let admin = Client::secure(None, (service.v4, PORT).into(), &ca, ADMIN_TOKEN)?;
        let trust = Mutex::new(ClusterTrust { authority: None, ca, admin });
        Ok(Some(Self(Arc::new(ClusterState {
            control_plane: None,
            service,
            minor_version,
            trust,
            shared: true,
        }))))
    }
}

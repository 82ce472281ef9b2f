//! Lets the tests in a virtual machine use a cluster outside it. Emulated, an apiserver takes minutes to start.

use std::sync::{Arc, Mutex};
use std::{env, fs};

use anyhow::Result;
use serde_json::json;

use super::control_plane::{ADMIN_TOKEN, PORT};
use super::{Cluster, State, Trust};
use crate::client::Client;
use crate::network::Addresses;

/// Names a file that holds an [invitation](Cluster::invitation).
const VARIABLE: &str = "CTRLMESH_INVITATION";

impl Cluster {
    /// The text of a file. Another process takes this cluster for its [`Self::shared`] one if `CTRLMESH_INVITATION`
    /// names that file. Names are unique only within a process, so invite only one.
    pub fn invitation(&self) -> String {
        json!([self.0.service.v4, self.0.service.v6, self.0.minor_version, self.ca()]).to_string()
    }

    pub(super) fn visit() -> Result<Option<Self>> {
        let Some(file) = env::var_os(VARIABLE) else { return Ok(None) };
        let (v4, v6, minor_version, ca): (_, _, _, String) = serde_json::from_slice(&fs::read(file)?)?;
        let service = Addresses { v4, v6 };
        let admin = Client::secure(None, (service.v4, PORT).into(), &ca, ADMIN_TOKEN)?;
        let trust = Mutex::new(Trust { authority: None, ca, admin });
        Ok(Some(Self(Arc::new(State { control_plane: None, service, minor_version, trust, shared: true }))))
    }
}

//! What a pod asks to have intercepted besides its own apiserver: its webhook, other clusters and outside services.
//!
//! Injection works the [`Intercepts`] out from the pod's annotations and mounts, and writes them into its spec, where
//! they cannot change. An install turns them into [`Redirects`].

mod redirects;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use ctrlmesh_api::resource::names::is_namespace;
use serde::{Deserialize, Serialize};

use crate::address::ServerAddress;
use crate::gateway::Gateway;
use crate::ports::EGRESS_PORT;
use crate::volume_path::VolumePath;

pub use crate::ports::DNS_PORT;
pub use redirects::Redirects;

/// The variable of the init container that holds the [`Intercepts`], as JSON.
pub const VARIABLE: &str = "CTRLMESH_INTERCEPT";
/// Where every container of the pod finds the volumes that [`Intercepts`] name, each under its name.
pub const VOLUMES_DIR: &str = "/var/run/secrets/ctrlmesh/volumes";
/// The volume that the agent fills for the operator. It has a directory for each volume that holds a kubeconfig.
pub const COPIES_VOLUME: &str = "ctrlmesh-shadow";
/// The directory of [`COPIES_VOLUME`] that has [`BUNDLE_FILE`]. No volume can have this name.
pub const BUNDLE_DIR: &str = "egress.d";
/// The authorities that a container trusts, if any host is inspected.
pub const BUNDLE_FILE: &str = "ca.crt";

/// What a pod has opted in to having intercepted. An older release must not ignore what it cannot do, so an unknown
/// field is an error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Intercepts {
    /// The hosts that the pod's containers name in their own `KUBERNETES_SERVICE_HOST`, all taken for its apiserver.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub apiserver_aliases: BTreeSet<ServerAddress>,
    /// The uid of a service mesh's proxy. It carries the agent's connections, so its own are not redirected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mesh_proxy_uid: Option<u32>,
    /// The operator's admission webhook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<WebhookServer>,
    /// The kubeconfigs whose servers are intercepted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kubeconfigs: Vec<KubeconfigFile>,
    /// The paths below which an apiserver passes requests on to other clusters.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gateways: Vec<Gateway>,
    /// The outbound ports whose traffic is governed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub egress_ports: BTreeSet<u16>,
    /// The hosts whose TLS the agent terminates, to inspect requests. `*.` stands for one label.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub inspected: BTreeSet<String>,
    /// Authorities that verify those hosts, besides the public ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_ca: Option<VolumePath>,
    /// Whether the pod is a shadow: its writes are dry runs for life, and every outbound port but DNS is governed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_shadow: bool,
    /// Whether the shadow is a plan's: its agent records what it would do, and keeps its locks in memory.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_planning: bool,
}

/// Where an operator serves its webhook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WebhookServer {
    /// The port that the operator listens on.
    pub port: u16,
    /// The directory of the webhook's `tls.crt` and `tls.key`.
    pub cert_dir: VolumePath,
}

/// A kubeconfig that the pod mounts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KubeconfigFile {
    /// The name of the file's one cluster in policies, in place of the name that it has in the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// Where the file is.
    pub at: VolumePath,
}

impl Intercepts {
    /// Whether the pod asks for nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether connections come to [`EGRESS_PORT`].
    pub fn uses_egress_port(&self) -> bool {
        !self.kubeconfigs.is_empty() || self.governs_egress() || self.apiserver_names().next().is_some()
    }

    /// The apiserver's aliases that are DNS names.
    pub fn apiserver_names(&self) -> impl Iterator<Item = &ServerAddress> {
        self.apiserver_aliases.iter().filter(|it| it.address().is_none())
    }

    /// Whether the policy applies to any call to an outside host.
    pub fn governs_egress(&self) -> bool {
        self.is_shadow || !self.egress_ports.is_empty()
    }

    /// Whether the policy applies to calls to outside hosts on `port`.
    pub fn governs_port(&self, port: u16) -> bool {
        (self.is_shadow && port != DNS_PORT) || self.egress_ports.contains(&port)
    }

    /// Whether the agent fills [`COPIES_VOLUME`].
    pub fn uses_copies(&self) -> bool {
        !self.kubeconfigs.is_empty() || !self.inspected.is_empty()
    }

    /// The pod's own volumes that the agent reads.
    pub fn volumes(&self) -> BTreeSet<&str> {
        let files = self.kubeconfigs.iter().map(|it| &it.at).chain(&self.egress_ca);
        files.chain(self.webhook.iter().map(|it| &it.cert_dir)).map(|it| it.volume.as_str()).collect()
    }

    /// Whether the agent terminates TLS to `host`.
    pub fn inspects(&self, host: &str) -> bool {
        let wildcard =
            || host.split_once('.').is_some_and(|(_, rest)| self.inspected.contains(&format!("*.{rest}")));
        self.inspected.contains(host) || wildcard()
    }

    /// Whether TLS may be redirected on `port` or, with `None`, on any.
    pub fn may_take_tls(&self, port: Option<u16>) -> bool {
        let may_be_tls = |port: &u16| ![80, EGRESS_PORT].contains(port);
        match port {
            Some(port) => may_be_tls(&port) && self.governs_port(port),
            None => self.is_shadow || self.egress_ports.iter().any(may_be_tls),
        }
    }

    /// Whether `port` is given and not governed. A pod that lists [`EGRESS_PORT`] can reach any port through that one,
    /// so none is left alone.
    pub fn leaves_alone(&self, port: Option<u16>) -> bool {
        port.is_some_and(|port| !self.governs_port(port) && !self.egress_ports.contains(&EGRESS_PORT))
    }

    /// The connections that must be redirected, given the `servers` of the pod's kubeconfigs.
    pub fn redirects<'a>(&self, servers: impl IntoIterator<Item = &'a ServerAddress>) -> Redirects {
        let ports = self.egress_ports.iter().copied().filter(|port| *port != EGRESS_PORT).collect();
        let webhook = self.webhook.as_ref().map(|it| it.port);
        let mut redirects = Redirects { ports, all_ports: self.is_shadow, webhook, ..Redirects::default() };
        redirects.ports.extend(self.apiserver_names().map(|it| it.port));
        for server in servers {
            match server.address() {
                Some(address) => redirects.addresses.insert(address),
                // A name's addresses change, and nothing in the pod may change the redirect. So all of the
                // port is taken, and the agent goes by the name that a client sends.
                None => redirects.ports.insert(server.port),
            };
        }
        redirects
    }
}

impl FromStr for Intercepts {
    type Err = String;

    fn from_str(json: &str) -> Result<Self, String> {
        let intercepts: Self = serde_json::from_str(json).map_err(|error| error.to_string())?;
        let bad = intercepts
            .volumes()
            .into_iter()
            .find(|it| !is_namespace(it))
            .map(|it| format!("no volume can be called {it:?}"));
        bad.map_or(Ok(intercepts), Err)
    }
}

impl fmt::Display for Intercepts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serde_json::json!(self).fmt(f)
    }
}

//! What `ctrlmesh-init` and the agent agree on: a uid, ports, paths, and the record of an install.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::intercept::{Intercepts, Redirects};

pub use crate::address::ApiserverEndpoint;
pub use crate::ports::{ADMIN_PORT, EGRESS_PORT, PROXY_PORT, WEBHOOK_PORT};

/// The agent's uid and gid. Its connections are not redirected.
pub const AGENT_UID: u32 = 1359;

/// The default state directory, which only the agent can read.
pub const STATE_DIR: &str = "/var/lib/ctrlmesh";
/// The default trust directory, as `ctrlmesh-init` sees it.
pub const TRUST_DIR: &str = "/var/run/secrets/ctrlmesh/trust";
/// Where every container of a meshed pod finds the real service-account volume.
pub const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/ctrlmesh/serviceaccount";
/// Where the agent finds its pod's labels, as the downward API writes them.
pub const POD_LABELS_FILE: &str = "/etc/ctrlmesh/pod/labels";

/// In the state directory: the [`InstallationRecord`], as JSON.
pub const INSTALLATION_FILE: &str = "installation.json";
/// In the state directory: the certificate that the agent serves, as PEM.
pub const CERTIFICATE_FILE: &str = "tls.crt";
/// In the state directory: the CA that signed that certificate, as PEM.
pub const CA_FILE: &str = "ca.crt";
/// Where a pod's admin port serves that CA, for `ctrlmesh-init wait`.
pub const CA_PATH: &str = "/ca.crt";
/// Where a pod's admin port serves its [`Intercepts`], so that `ctrlmesh-init wait` can tell that they are enforced.
pub const INTERCEPTS_PATH: &str = "/intercepts";
/// Where a pod's admin port serves the policy that is in force, for `ctrlmesh dump`.
pub const POLICY_PATH: &str = "/policy";
/// Where a pod's admin port shows and changes what is logged about the pod, for `ctrlmesh log-level`.
pub const LOG_LEVEL_PATH: &str = "/log-level";
/// In the state directory: the served certificate's key, as PEM.
pub const KEY_FILE: &str = "tls.key";

/// The mechanism that redirects a pod's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RedirectBackend {
    /// cgroup socket-address programs.
    Ebpf,
    /// NAT rules through `iptables-nft`.
    IptablesNft,
    /// NAT rules through `iptables-legacy`.
    IptablesLegacy,
}

impl fmt::Display for RedirectBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ebpf => "ebpf",
            Self::IptablesNft => "iptables-nft",
            Self::IptablesLegacy => "iptables-legacy",
        })
    }
}

/// The record of a finished `ctrlmesh-init install`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstallationRecord {
    /// The format of this record; see [`Self::VERSION`].
    pub version: u32,
    /// The mechanism that redirects the pod's connections.
    pub backend: RedirectBackend,
    /// The apiserver's addresses, in the order in which the agent tries them.
    pub apiserver: Vec<ApiserverEndpoint>,
    /// What the pod has asked to have intercepted besides its own apiserver.
    #[serde(default, skip_serializing_if = "Intercepts::is_empty")]
    pub intercepts: Intercepts,
    /// The connections that are redirected for `intercepts`.
    #[serde(default, rename = "diversions", skip_serializing_if = "Redirects::is_empty")]
    pub redirects: Redirects,
    /// Whether the operator's `ca.crt` also holds the cluster's CA, so that a copy of it is of use to others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_cluster_ca: bool,
}

impl InstallationRecord {
    /// The format that this release writes.
    pub const VERSION: u32 = 1;

    /// The ports that the agent and the operator really listen on for webhook calls, if those are intercepted.
    pub fn webhook_ports(&self) -> Option<WebhookPorts> {
        let port = self.redirects.webhook?;
        Some(match self.backend {
            RedirectBackend::Ebpf => WebhookPorts { agent: port, operator: WEBHOOK_PORT },
            RedirectBackend::IptablesNft | RedirectBackend::IptablesLegacy => {
                WebhookPorts { agent: WEBHOOK_PORT, operator: port }
            }
        })
    }
}

/// The ports of the agent and the operator in a pod whose webhook is intercepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WebhookPorts {
    /// The port on which the agent receives calls.
    pub agent: u16,
    /// The port on which the operator receives them from the agent.
    pub operator: u16,
}

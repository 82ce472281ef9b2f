//! The connections that are redirected to the agent, besides those to the pod's own apiserver.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::address::ServerAddress;
use crate::ports::DNS_PORT;

/// The connections that are redirected, besides those to the pod's own apiserver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Redirects {
    /// Connections to these addresses go to the egress port.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub addresses: BTreeSet<SocketAddr>,
    /// Connections to these ports, on any address but loopback, go to the egress port.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ports: BTreeSet<u16>,
    /// Whether connections to every other port but [`DNS_PORT`] go to the egress port too.
    #[serde(rename = "allPorts", skip_serializing_if = "std::ops::Not::not")]
    pub all_ports: bool,
    /// Incoming connections to this port go to the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<u16>,
}

impl Redirects {
    /// Whether nothing is redirected.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether any outbound connection is redirected.
    pub fn has_outbound(&self) -> bool {
        !self.addresses.is_empty() || !self.ports.is_empty() || self.all_ports
    }

    /// Whether connections to `port` are redirected, on any address but loopback.
    pub fn cover_port(&self, port: u16) -> bool {
        (self.all_ports && port != DNS_PORT) || self.ports.contains(&port)
    }

    /// Whether connections to `server` are redirected.
    pub fn cover(&self, server: &ServerAddress) -> bool {
        self.cover_port(server.port) || server.address().is_some_and(|it| self.addresses.contains(&it))
    }

    /// Adds the redirects of an earlier install, on which a running operator may rely.
    pub fn keep(&mut self, earlier: &Self) {
        self.addresses.extend(&earlier.addresses);
        self.ports.extend(&earlier.ports);
    }
}

//! Calls to hosts outside the cluster: what can be seen of one, and which rules match it.

mod detect;
mod lookup;
mod matcher;
#[cfg(test)]
mod tests;
mod text;
mod traffic_rule;

use std::fmt;
use std::net::IpAddr;

use http::Request;
use percent_encoding::percent_decode_str;

pub use detect::SniffedProtocol;
pub use lookup::{in_hosts_file, may_stand_in, qualify};
pub use matcher::{OutboundMatcher, UrlSpecificity};
pub use traffic_rule::{CompiledTrafficInterceptRule, TrafficInterceptVerdict};

/// The header in which a caller of controller-mesh names the URL that it wants.
pub const ENDPOINT_HEADER: &str = "mesh-real-endpoint";

/// A request to an outside host or, where requests cannot be seen, a connection.
#[derive(Clone, Debug)]
pub struct OutboundCall<'a> {
    /// The name that the caller gave, or else the address that it dialled, as [`ctrlmesh_wire::host::host_name`] spells
    /// it.
    pub host: String,
    /// The port that the caller dialled.
    pub port: u16,
    /// The address that the caller dialled, unless it left that to the agent.
    pub dialled: Option<IpAddr>,
    /// The call's protocol, and its request if that can be seen.
    pub protocol: OutboundProtocol<'a>,
}

/// The protocol of a call, which decides how much of it can be seen.
#[derive(Clone, Debug)]
pub enum OutboundProtocol<'a> {
    /// HTTP, in clear or in inspected TLS, so the whole request can be seen.
    Http {
        /// Whether the request is sent on in TLS.
        is_secure: bool,
        /// The request's method, URI and headers.
        head: &'a Request<()>,
        /// The path as a server would read it: decoded, and without empty, `.` and `..` segments.
        path: String,
    },
    /// TLS that is not inspected.
    Tls,
    /// Any other protocol.
    Other,
}

impl<'a> OutboundProtocol<'a> {
    /// An HTTP call with the request `head`.
    pub fn http(is_secure: bool, head: &'a Request<()>) -> Self {
        let decoded = percent_decode_str(head.uri().path()).decode_utf8_lossy();
        let steps = ctrlmesh_pod::volume_path::steps(&decoded);
        let end = if decoded.ends_with('/') && !steps.is_empty() { "/" } else { "" };
        Self::Http { is_secure, head, path: format!("/{}{end}", steps.join("/")) }
    }

    /// The value of the metrics' `protocol`.
    pub fn protocol(&self) -> &'static str {
        match self {
            Self::Http { is_secure: false, .. } => "http",
            Self::Http { is_secure: true, .. } => "https",
            Self::Tls => "tls",
            Self::Other => "tcp",
        }
    }
}

/// As in `POST https://lb.example.com:443`. A path can hold a secret, so it is left out.
impl fmt::Display for OutboundCall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, protocol: form, .. } = self;
        if let OutboundProtocol::Http { head, .. } = form {
            write!(f, "{} ", head.method())?;
        }
        let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{}://{open}{host}{close}:{port}", form.protocol())
    }
}

/// Where a call that the rules allow may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllowedDestination {
    /// To the address that its caller dialled.
    AsDialled,
    /// Only to an address that its host's name stands for, since that name is why it is allowed.
    ByName,
}

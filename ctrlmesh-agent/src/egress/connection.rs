//! A connection whose requests to outside hosts can be seen: where each is going, and the connections to there.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ctrlmesh_pod::kubeconfig::ServerAddress;
use ctrlmesh_policy::egress::{AllowedDestination, ENDPOINT_HEADER};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::host::host_name;
use http::uri::{Builder, Scheme};
use http::{Method, Request, Uri};
use parking_lot::Mutex;

use super::trust;
use crate::pod::Pod;
use crate::upstream::{DialTarget, Dialer, ServerKind, ServerTrust, Upstream};

/// A connection from the operator that carries HTTP requests to outside hosts.
pub struct EgressConnection {
    pub(super) pod: Arc<Pod>,
    trust: Arc<trust::EgressTrust>,
    origin: EgressOrigin,
    /// The connections that carried its last request. As without the agent, no other client shares them, and they close
    /// with this connection.
    last: Mutex<Option<(EgressTarget, AllowedDestination, Arc<Upstream>)>>,
}

/// How a connection reached the egress port.
pub enum EgressOrigin {
    /// It was redirected, and has no TLS.
    Plain { dialled: SocketAddr, is_http2: bool },
    /// It was redirected, and the agent has ended its TLS for this host.
    Inspected { dialled: SocketAddr, host: String },
    /// The client dialled the agent's port itself, and each request names its target.
    Explicit,
}

/// Where a request is going.
#[derive(Clone, PartialEq)]
pub struct EgressTarget {
    pub server: ServerAddress,
    pub dialled: Option<IpAddr>,
    pub is_secure: bool,
}

impl EgressConnection {
    pub(super) fn new(pod: Arc<Pod>, trust: Arc<trust::EgressTrust>, origin: EgressOrigin) -> Self {
        Self { pod, trust, origin, last: Mutex::default() }
    }

    /// Makes the URI of `head` that of its target. `has_host` and `is_absolute` say how the client sent it.
    pub fn aim(
        &self,
        head: &mut Request<()>,
        has_host: bool,
        is_absolute: bool,
    ) -> Result<EgressTarget, Refusal> {
        if head.method() == Method::CONNECT {
            return Err(Refusal::BadRequest("the agent is no proxy for CONNECT".to_owned()));
        }
        let named = head.uri().host().filter(|_| has_host).and_then(host_name);
        let (dialled, host, is_secure) = match &self.origin {
            EgressOrigin::Explicit => return self.aim_explicit(head, is_absolute),
            EgressOrigin::Plain { dialled, .. } => {
                (dialled, named.unwrap_or_else(|| dialled.ip().to_string()), false)
            }
            // Rules and the server's certificate must be about the same host.
            EgressOrigin::Inspected { host, .. } if named.as_ref().is_some_and(|it| it != host) => {
                return Err(Refusal::Misdirected(host.clone()));
            }
            EgressOrigin::Inspected { dialled, host } => (dialled, host.clone(), true),
        };
        let server = ServerAddress { host, port: dialled.port() };
        let mut uri =
            Builder::from(head.uri().clone()).scheme(if is_secure { Scheme::HTTPS } else { Scheme::HTTP });
        if !has_host {
            uri = uri.authority(server.to_string());
        }
        *head.uri_mut() = uri.build().map_err(|_| Refusal::BadRequest("the URL is unusable".to_owned()))?;
        Ok(EgressTarget { server, dialled: Some(dialled.ip()), is_secure })
    }

    /// The header gives the whole URL. If it has no path, the request's own is meant.
    fn aim_explicit(&self, head: &mut Request<()>, is_absolute: bool) -> Result<EgressTarget, Refusal> {
        let url = match head.headers_mut().remove(ENDPOINT_HEADER) {
            Some(header) => Uri::try_from(header.as_bytes()).ok().and_then(|url| {
                let has_path = header.as_bytes().iter().filter(|byte| **byte == b'/').count() > 2
                    || url.query().is_some();
                let own = head.uri().path_and_query().cloned()?;
                if has_path { Some(url) } else { Builder::from(url).path_and_query(own).build().ok() }
            }),
            // The request has the absolute form that is sent to an HTTP proxy.
            None => {
                Builder::from(head.uri().clone()).scheme(Scheme::HTTP).build().ok().filter(|_| is_absolute)
            }
        };
        let aimed =
            url.filter(|url| url.authority().is_some_and(|it| !it.as_str().contains('@'))).and_then(|url| {
                let is_secure =
                    [Scheme::HTTP, Scheme::HTTPS].iter().position(|it| Some(it) == url.scheme())? == 1;
                let port = url.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
                Some((
                    EgressTarget {
                        server: ServerAddress { host: host_name(url.host()?)?, port },
                        dialled: None,
                        is_secure,
                    },
                    url,
                ))
            });
        let bad =
            || Refusal::BadRequest(format!("give the header {ENDPOINT_HEADER} a URL, as https://HOST/PATH"));
        let (target, url) = aimed.ok_or_else(bad)?;
        if self.pod.clusters.remote(&target.server).is_some() {
            return Err(Refusal::EgressDenied(format!(
                "{} is a cluster; call it by its kubeconfig",
                target.server
            )));
        }
        *head.uri_mut() = url;
        Ok(target)
    }

    pub fn upstream(&self, target: &EgressTarget, destination: AllowedDestination) -> Arc<Upstream> {
        let mut last = self.last.lock();
        if let Some((.., upstream)) =
            last.as_ref().filter(|(known, had, _)| (known, *had) == (target, destination))
        {
            return upstream.clone();
        }
        let EgressTarget { server, dialled, is_secure } = target.clone();
        let way = match dialled.filter(|_| destination == AllowedDestination::AsDialled) {
            Some(ip) => DialTarget::Dialled { server, ip, resolver: self.pod.resolver.clone() },
            None => DialTarget::Lookup {
                name: server.host.clone(),
                server,
                first: dialled,
                resolver: self.pod.resolver.clone(),
            },
        };
        let trust = match is_secure {
            true => ServerTrust::Roots(self.trust.roots()),
            false => ServerTrust::Plain {
                is_http2: matches!(self.origin, EgressOrigin::Plain { is_http2: true, .. }),
            },
        };
        let dialer = Dialer {
            kind: ServerKind::Host,
            target: way,
            trust,
            identity: None,
            budget: self.pod.budget.clone(),
        };
        last.insert((target.clone(), destination, Arc::new(Upstream::new(dialer)))).2.clone()
    }
}

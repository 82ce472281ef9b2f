//! One server of the pod's kubeconfigs. It has a CA, client certificates and connections of its own, so nothing that is meant
//! for it can reach another.

use std::sync::Arc;

use anyhow::Result;
use ctrlmesh_pod::gateway::Gateway;
use ctrlmesh_pod::kubeconfig::ServerAddress;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::cluster::ClusterId;
use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use tokio_rustls::TlsAcceptor;

use super::client_certificates::{ClientCertificates, PemIdentity};
use crate::budget::PodBudget;
use crate::state::StateDir;
use crate::tls;
use crate::upstream::{DialTarget, Dialer, Resolver, ServerKind, ServerTrust, Upstream};

/// This is more than an operator usually has client certificates. The oldest are let go, and close once their requests have ended.
const MAX_UPSTREAMS: usize = 32;

/// Another cluster's apiserver, or a gateway to several.
pub struct RemoteApiserver {
    server: ServerAddress,
    /// The CA that the operator trusts for it, as PEM.
    pub authority: String,
    pub tls: TlsAcceptor,
    client_certificates: Arc<ClientCertificates>,
    resolver: Arc<Resolver>,
    budget: Option<Arc<PodBudget>>,
    state: Mutex<RemoteState>,
}

struct RemoteState {
    remote_config: RemoteConfig,
    /// The connections to the server, by the client certificate that they present.
    upstreams: Vec<(Option<CertificateDer<'static>>, Arc<Upstream>)>,
}

/// What the kubeconfigs say of a server.
#[derive(Clone)]
pub struct RemoteConfig {
    /// The clusters behind it, each with its path. There is at least one.
    pub clusters: Vec<(ClusterId, Gateway)>,
    pub tls_name: String,
    pub roots: Arc<RootCertStore>,
}

/// A connection from the operator to a [`RemoteApiserver`].
pub struct RemoteConnection {
    remote: Arc<RemoteApiserver>,
    /// The client certificate whose key the operator has proved to have.
    certificate: Option<CertificateDer<'static>>,
}

impl RemoteApiserver {
    pub fn open(
        state: &StateDir,
        resolver: Arc<Resolver>,
        budget: Option<Arc<PodBudget>>,
        server: ServerAddress,
        remote_config: RemoteConfig,
    ) -> Result<Self> {
        // A host can be longer than a file's name.
        let stem = format!("cluster-{:.16}", tls::fingerprint(server.to_string().as_bytes()));
        let credentials = state.credentials(&format!("{stem}.json"), "cluster", [server.host.as_str()])?;
        let client_certificates =
            Arc::new(ClientCertificates::open(state.clone(), format!("{stem}.keys.json"))?);
        let tls = tls::acceptor(tls::self_issued(&credentials)?, Some(client_certificates.clone()))?;
        let state = Mutex::new(RemoteState { remote_config, upstreams: Vec::new() });
        Ok(Self {
            server,
            authority: credentials.authority,
            tls,
            client_certificates,
            resolver,
            budget,
            state,
        })
    }

    /// Follows a rotation. Requests that are under way end on the connections that they have.
    pub fn revise(&self, remote_config: RemoteConfig, identities: Vec<PemIdentity>) -> Result<()> {
        self.client_certificates.adopt(identities)?;
        let mut state = self.state.lock();
        if (&state.remote_config.roots.roots, &state.remote_config.tls_name)
            != (&remote_config.roots.roots, &remote_config.tls_name)
        {
            state.upstreams.clear();
        }
        state.remote_config = remote_config;
        Ok(())
    }

    pub fn clusters(&self) -> Vec<(ClusterId, Gateway)> {
        self.state.lock().remote_config.clusters.clone()
    }

    /// The caller of a connection whose handshake with [`Self::tls`] has made `session`.
    pub fn caller(self: &Arc<Self>, session: &rustls::ServerConnection) -> RemoteConnection {
        RemoteConnection {
            remote: self.clone(),
            certificate: session.peer_certificates().and_then(<[_]>::first).cloned(),
        }
    }

    /// The connections on which `certificate`, or none, is presented.
    pub fn upstream(&self, certificate: Option<&CertificateDer<'static>>) -> Result<Arc<Upstream>, Refusal> {
        let unknown = || Refusal::UnknownCertificate(self.server.to_string());
        let identity =
            certificate.map(|it| self.client_certificates.find(it).ok_or_else(unknown)).transpose()?;
        let RemoteState { remote_config, upstreams } = &mut *self.state.lock();
        if let Some((_, upstream)) = upstreams.iter().find(|(presented, _)| presented.as_ref() == certificate)
        {
            return Ok(upstream.clone());
        }
        let (server, name, resolver) =
            (self.server.clone(), remote_config.tls_name.clone(), self.resolver.clone());
        let upstream = Arc::new(Upstream::new(Dialer {
            kind: ServerKind::Apiserver,
            target: DialTarget::Lookup { server, name, first: None, resolver },
            trust: ServerTrust::Roots(remote_config.roots.clone()),
            identity,
            budget: self.budget.clone(),
        }));
        upstreams.insert(0, (certificate.cloned(), upstream.clone()));
        upstreams.truncate(MAX_UPSTREAMS);
        Ok(upstream)
    }
}

impl RemoteConnection {
    pub(super) fn server(&self) -> &ServerAddress {
        &self.remote.server
    }

    /// The connections that carry this caller's requests, and the name of the cluster that the server itself is.
    pub(super) fn upstream(&self) -> Result<(Arc<Upstream>, ClusterId), Refusal> {
        let cluster = self.remote.state.lock().remote_config.clusters.first().map(|(name, _)| name.clone());
        Ok((self.remote.upstream(self.certificate.as_ref())?, cluster.unwrap_or_default()))
    }
}

//! Opens a TLS connection to the apiserver, verified against the cluster's CA as it is now.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use ctrlmesh_api::installation::Endpoint;
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpSocket;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::socket::Socket;
use crate::budget::{Budget, NO_DESCRIPTOR};

pub type Stream = tokio_rustls::client::TlsStream<Socket>;

/// For each step of making a connection. client-go allows its TLS handshake the same.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Notices a vanished peer within 35 s on HTTP/1.1, which has no pings.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5))
    .with_retries(4);

/// Keepalives stop while a request is unacknowledged. Only where nothing is uploaded can that not be a slow reader.
const UNACKNOWLEDGED: Duration = Duration::from_secs(30);

/// A frozen apiserver's kernel still acknowledges. One that runs gives up on a read after 60 s, and says so.
const UNANSWERED: Duration = Duration::from_secs(65);

/// The protocols to offer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offer {
    Either,
    Http1,
    /// HTTP/1.1, for requests with no body.
    Reads,
}

pub struct Dialer {
    endpoints: Vec<(SocketAddr, ServerName<'static>)>,
    /// The endpoint that worked last, which is tried first.
    preferred: AtomicUsize,
    cluster_ca: PathBuf,
    budget: Option<Arc<Budget>>,
}

impl Dialer {
    pub fn new(
        endpoints: &[Endpoint],
        cluster_ca: &Path,
        budget: Option<Arc<Budget>>,
    ) -> anyhow::Result<Self> {
        let named = |endpoint: &Endpoint| {
            let name = ServerName::try_from(endpoint.host.clone());
            Ok((endpoint.address, name.with_context(|| format!("{:?} is no host name", endpoint.host))?))
        };
        let endpoints = endpoints.iter().map(named).collect::<anyhow::Result<_>>()?;
        let dialer =
            Self { endpoints, preferred: AtomicUsize::new(0), cluster_ca: cluster_ca.to_owned(), budget };
        dialer.roots().context("--service-account-dir must be the pod's real service-account volume")?;
        Ok(dialer)
    }

    pub async fn dial(&self, offer: Offer) -> anyhow::Result<Stream> {
        ensure!(self.budget.as_ref().is_none_or(|budget| budget.has_descriptor()), NO_DESCRIPTOR);
        let mut config = ClientConfig::builder_with_provider(crate::tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?)
            .with_no_client_auth();
        // The configuration serves one connection, so its cache of sessions would only take room.
        config.resumption = Resumption::disabled();
        config.alpn_protocols = match offer {
            Offer::Either => vec![b"h2".to_vec(), b"http/1.1".to_vec()],
            Offer::Http1 | Offer::Reads => vec![b"http/1.1".to_vec()],
        };
        let tls = TlsConnector::from(Arc::new(config));

        let mut failure = None;
        let in_turn = self.endpoints.iter().enumerate().cycle().skip(self.preferred.load(Relaxed));
        for (index, (address, name)) in in_turn.take(self.endpoints.len()) {
            let connected = timeout(TIMEOUT, connect(*address, name.clone(), &tls, offer)).await;
            match connected.unwrap_or_else(|_| Err(anyhow!("no answer within {TIMEOUT:?}"))) {
                Ok(stream) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(stream);
                }
                Err(error) => failure = failure.or(Some(error.context(*address))),
            }
        }
        Err(failure.unwrap_or_else(|| anyhow!("the state directory names no apiserver")))
    }

    /// Read for each connection, so that a rotated CA needs no restart.
    fn roots(&self) -> anyhow::Result<RootCertStore> {
        let path = self.cluster_ca.display();
        let pem = std::fs::read(&self.cluster_ca).with_context(|| format!("cannot read {path}"))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
        ensure!(!roots.is_empty(), "{path} holds no certificate");
        Ok(roots)
    }
}

async fn connect(
    address: SocketAddr,
    name: ServerName<'static>,
    tls: &TlsConnector,
    offer: Offer,
) -> anyhow::Result<Stream> {
    let stream = TcpSocket::from_std_stream(crate::socket::open(address)?.into()).connect(address).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    if offer == Offer::Reads {
        SockRef::from(&stream).set_tcp_user_timeout(Some(UNACKNOWLEDGED))?;
    }
    Ok(tls.connect(name, Socket::new(stream, (offer == Offer::Reads).then_some(UNANSWERED))).await?)
}

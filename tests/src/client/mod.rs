//! An HTTP client that sends exactly what a test says, from inside a pod or straight to the apiserver.

mod objects;
mod reply;
mod request;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub use self::reply::{Reply, StreamingReply};
pub use self::request::RequestBuilder;
use crate::authority::{CertificateAndKey, crypto};
use crate::container::PodContainer;

type Body = BoxBody<Bytes, anyhow::Error>;

/// Room for the largest headers that an apiserver takes or gives.
const MAX_HEADERS: u32 = 4 << 20;

/// An HTTP version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/1.1.
    Http1,
    /// HTTP/2.
    Http2,
}

impl Protocol {
    /// Both versions, to loop over.
    pub const BOTH: [Self; 2] = [Self::Http1, Self::Http2];

    fn alpn(self) -> &'static [u8] {
        match self {
            Self::Http1 => b"http/1.1",
            Self::Http2 => b"h2",
        }
    }
}

/// An HTTP client, from [`Pod::client`](crate::Pod::client) or [`Cluster::admin`](crate::Cluster::admin).
///
/// It speaks HTTP/2, never retries, and opens a connection for each request until [`Self::connect`] is called.
#[derive(Clone)]
pub struct Client {
    /// The container that makes the sockets. With none, the test process does.
    origin: Option<PodContainer>,
    /// A network namespace to make them in instead.
    network: Option<PathBuf>,
    address: SocketAddr,
    /// The CAs that it trusts. With none, it speaks plain HTTP.
    roots: Option<Arc<RootCertStore>>,
    /// The server's name for TLS and `Host`, in place of its address.
    name: Option<String>,
    identity: Option<CertificateAndKey>,
    token: Option<String>,
    protocol: Protocol,
    window: u32,
    connection: Option<HttpConnection>,
}

#[derive(Clone)]
enum HttpConnection {
    Http1(Arc<Mutex<http1::SendRequest<Body>>>),
    Http2(http2::SendRequest<Body>),
}

impl Client {
    pub(crate) fn plain(origin: Option<PodContainer>, address: SocketAddr) -> Self {
        Self {
            origin,
            network: None,
            address,
            roots: None,
            name: None,
            identity: None,
            token: None,
            protocol: Protocol::Http1,
            window: 4 << 20,
            connection: None,
        }
    }

    pub(crate) fn secure(
        origin: Option<PodContainer>,
        address: SocketAddr,
        ca: &str,
        token: &str,
    ) -> Result<Self> {
        Ok(Self::plain(origin, address).trusting(ca)?.protocol(Protocol::Http2).token(Some(token)))
    }

    pub(crate) fn inside(self, network: PathBuf) -> Self {
        Self { network: Some(network), ..self }
    }

    /// The same client, speaking `protocol`.
    pub fn protocol(&self, protocol: Protocol) -> Self {
        Self { protocol, connection: None, ..self.clone() }
    }

    /// The same client, taking only `bytes` of an HTTP/2 reply before they are read.
    pub fn window(&self, bytes: u32) -> Self {
        Self { window: bytes, connection: None, ..self.clone() }
    }

    /// The same client, dialling `address`.
    pub fn at(&self, address: SocketAddr) -> Self {
        Self { address, connection: None, ..self.clone() }
    }

    /// The same client, calling the server `name` in TLS and in its requests. It dials the same address.
    pub fn named(&self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), connection: None, ..self.clone() }
    }

    /// The same client, with a client certificate.
    pub fn presenting(&self, identity: &CertificateAndKey) -> Self {
        Self { identity: Some(identity.clone()), connection: None, ..self.clone() }
    }

    /// The same client, with another bearer token or none.
    pub fn token(&self, token: Option<&str>) -> Self {
        Self { token: token.map(str::to_owned), ..self.clone() }
    }

    /// The same client, trusting only the certificates in `pem`.
    pub fn trusting(&self, pem: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
            roots.add(certificate?)?;
        }
        Ok(Self { roots: Some(Arc::new(roots)), connection: None, ..self.clone() })
    }

    /// Opens one connection, and returns a client that (with its clones) sends everything over it.
    pub async fn connect(&self) -> Result<Self> {
        Ok(Self { connection: Some(self.open().await?), ..self.clone() })
    }

    /// A bare TLS connection, for bytes that no HTTP library would send.
    pub async fn tls(&self) -> Result<TlsStream<TcpStream>> {
        let roots = self.roots.clone().context("this client speaks plain HTTP")?;
        let config = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let mut config = match self.identity.as_ref().map(CertificateAndKey::der).transpose()? {
            Some((chain, key)) => config.with_client_auth_cert(chain, key)?,
            None => config.with_no_client_auth(),
        };
        config.alpn_protocols = vec![self.protocol.alpn().to_vec()];
        let name =
            self.name.clone().map_or(Ok(self.address.ip().to_canonical().into()), ServerName::try_from)?;
        let tls = TlsConnector::from(Arc::new(config)).connect(name, self.dial().await?).await;
        let tls = tls.with_context(|| format!("TLS with {} failed", self.address))?;
        let agreed = tls.get_ref().1.alpn_protocol().unwrap_or(Protocol::Http1.alpn());
        ensure!(agreed == self.protocol.alpn(), "{} does not speak {:?}", self.address, self.protocol);
        Ok(tls)
    }

    /// A bare TCP connection.
    pub async fn dial(&self) -> Result<TcpStream> {
        let socket = match (&self.network, &self.origin) {
            (Some(network), _) => crate::network::connect_from(network, self.address).await,
            (None, Some(container)) => container.connect(self.address).await.map_err(Into::into),
            (None, None) => TcpStream::connect(self.address).await.map_err(Into::into),
        };
        let socket = socket.with_context(|| format!("cannot connect to {}", self.address))?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }

    /// The host and port for a URL.
    fn authority(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.address.to_string())
    }

    async fn open(&self) -> Result<HttpConnection> {
        match self.roots {
            Some(_) => self.handshake(TokioIo::new(self.tls().await?)).await,
            None => self.handshake(TokioIo::new(self.dial().await?)).await,
        }
    }

    async fn handshake<T>(&self, io: T) -> Result<HttpConnection>
    where
        T: hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static,
    {
        if self.protocol == Protocol::Http1 {
            let (sender, driver) =
                http1::Builder::new().max_buf_size(MAX_HEADERS as usize).handshake(io).await?;
            tokio::spawn(driver.with_upgrades());
            return Ok(HttpConnection::Http1(Arc::new(Mutex::new(sender))));
        }
        // client-go's windows: a stream that nobody reads must not stall the others on our side.
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(self.window)
            .initial_connection_window_size(1 << 30)
            .max_header_list_size(MAX_HEADERS)
            .handshake(io)
            .await?;
        tokio::spawn(driver);
        Ok(HttpConnection::Http2(sender))
    }

    async fn exchange(&self, request: http::Request<Body>) -> Result<http::Response<Incoming>> {
        let connection = match &self.connection {
            Some(connection) => connection.clone(),
            None => self.open().await?,
        };
        Ok(match connection {
            HttpConnection::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await?
            }
            HttpConnection::Http2(mut sender) => sender.send_request(request).await?,
        })
    }
}

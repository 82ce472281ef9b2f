//! The operator's side: accepts redirected connections, ends their TLS, and speaks HTTP/2 or HTTP/1.1.

mod batch;
mod gate;
pub mod listen;
mod meter;

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ctrlmesh_api::installation::{CERTIFICATE_FILE, KEY_FILE};
use futures_util::future::BoxFuture;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ServerSessionMemoryCache;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use self::batch::{BATCH_BYTES, Batch};
use self::gate::{Answering, Gate, Seat};
use self::listen::Listeners;
use self::meter::Metered;
use crate::body::{Body, describe};
use crate::drain::Drain;
use crate::pipeline;
use crate::pod::Pod;
use crate::state::StateDir;

/// The apiserver's limit of 1 MiB, with the slack that Go's server adds.
pub const MAX_HEADER_BYTES: u32 = (1 << 20) + 4096;
/// HTTP/1.1 only. The parser reserves room for this many for each message, so it cannot be unlimited.
pub const MAX_HEADERS: usize = 16_384;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an HTTP/1.1 connection may wait for its next request: as long as at the apiserver.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a drain waits for a new connection's first request. Clients do not retry that one.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_STREAMS: u32 = 1000;
/// What one stream can hold in either direction. The round trip is over loopback, so little is needed.
const STREAM_BUFFER: u32 = 64 << 10;

/// The proxy port, bound but not yet served.
pub struct Proxy {
    listeners: Listeners,
    tls: TlsAcceptor,
}

impl Proxy {
    pub fn new(state: &StateDir, listeners: Listeners) -> anyhow::Result<Self> {
        let tls = tls_config(state).with_context(|| {
            format!(
                "the certificate in {} is unusable; run `ctrlmesh-init install` again",
                state.path().display()
            )
        })?;
        Ok(Self { listeners, tls: TlsAcceptor::from(Arc::new(tls)) })
    }

    /// Serves until the pod drains.
    pub fn serve(self, pod: &Arc<Pod>) {
        let gate = Gate::new(crate::descriptors::limit());
        for listener in self.listeners {
            tokio::spawn(accept_all(listener, self.tls.clone(), gate.clone(), pod.clone()));
        }
        tokio::spawn(gate.expire_silent());
    }
}

fn tls_config(state: &StateDir) -> anyhow::Result<ServerConfig> {
    let read = |name: &str| state.read(name)?.with_context(|| format!("{name} does not exist"));
    let chain = CertificateDer::pem_slice_iter(&read(CERTIFICATE_FILE)?).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(&read(KEY_FILE)?)?;
    let mut config = ServerConfig::builder_with_provider(crate::tls::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    // The default takes 30 KiB before the first connection.
    config.session_storage = ServerSessionMemoryCache::new(14);
    Ok(config)
}

async fn accept_all(listener: Arc<TcpListener>, tls: TlsAcceptor, gate: Arc<Gate>, pod: Arc<Pod>) {
    let mut draining = pin!(pod.drain.begun());
    loop {
        let next = async {
            gate.room(|| pod.budget.as_ref().is_none_or(|budget| budget.has_descriptor())).await;
            listen::accept(&listener).await
        };
        tokio::select! {
            (stream, _) = next => gate.admit(|seat| pod.drain.spawn(serve(stream, tls.clone(), seat, pod.clone()))),
            () = &mut draining => return,
        }
    }
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, seat: Arc<Seat>, pod: Arc<Pod>) {
    let mut stream = match timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) if is_rejection(&error) => {
            return warn!(%error, "a client refused the agent's certificate: it must trust the trust directory's ca.crt");
        }
        Ok(Err(error)) => return debug!(%error, "TLS handshake failed"),
        Err(_) => return debug!("TLS handshake timed out"),
    };
    let speaks_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    // Room for a whole batch, so that it takes one write.
    stream.get_mut().1.set_buffer_limit(Some(2 * BATCH_BYTES));
    let (stream, drain) = (Metered::new(stream, seat.clone(), speaks_http2), pod.drain.clone());
    let asked = Arc::new(Notify::new());
    let service = Pipeline { pod, seat, asked: asked.clone() };
    let served = if speaks_http2 {
        let batch = Batch::new(stream);
        let connection = http2_server().serve_connection(TokioIo::new(batch.clone()), service);
        match batch
            .drive(until_drained(connection, http2::Connection::graceful_shutdown, &drain, &asked))
            .await
        {
            Ok(served) => served,
            Err(error) => return debug!(%error, "a client's connection failed"),
        }
    } else {
        let connection = http1_server().serve_connection(TokioIo::new(stream), service).with_upgrades();
        until_drained(connection, http1::UpgradeableConnection::graceful_shutdown, &drain, &asked).await
    };
    if let Err(error) = served {
        debug!(error = describe(&error), "a client's connection failed");
    }
}

struct Pipeline {
    pod: Arc<Pod>,
    seat: Arc<Seat>,
    asked: Arc<Notify>,
}

impl Service<Request<Incoming>> for Pipeline {
    type Response = Response<Answering<Body>>;
    type Error = Infallible;
    /// Boxed, so that a watch does not keep room for the whole pipeline while it streams.
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        self.asked.notify_one();
        let (pod, in_progress) = (self.pod.clone(), self.seat.begin(request.version()));
        Box::pin(async move {
            let reply = pipeline::handle(&pod, request).await;
            Ok(in_progress.through(reply))
        })
    }
}

fn is_rejection(error: &std::io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::AlertReceived(_)))
}

async fn until_drained<C: Future>(
    connection: C,
    wind_down: fn(Pin<&mut C>),
    drain: &Drain,
    asked: &Notify,
) -> C::Output {
    let due = async {
        drain.begun().await;
        timeout(FIRST_REQUEST_TIMEOUT, asked.notified()).await
    };
    let mut connection = pin!(connection);
    tokio::select! {
        ended = &mut connection => return ended,
        _ = due => wind_down(connection.as_mut()),
    }
    connection.await
}

fn http2_server() -> http2::Builder<TokioExecutor> {
    let mut server = http2::Builder::new(TokioExecutor::new());
    server
        .max_concurrent_streams(MAX_STREAMS)
        // An operator that stops cancels all of its watches at once; that is no attack.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_header_list_size(MAX_HEADER_BYTES)
        .max_send_buf_size(STREAM_BUFFER as usize)
        .initial_stream_window_size(STREAM_BUFFER)
        // Room for every stream, so that bodies which wait unread never hold up a Lease renewal.
        .initial_connection_window_size(STREAM_BUFFER * MAX_STREAMS);
    server
}

fn http1_server() -> http1::Builder {
    let mut server = http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES as usize)
        .max_header_size(MAX_HEADER_BYTES as usize)
        .max_headers(MAX_HEADERS)
        .title_case_headers(true);
    server
}

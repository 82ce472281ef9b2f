//! The operator's side: accepts redirected connections, ends their TLS, and speaks HTTP/2 or HTTP/1.1.

mod batch;
mod gate;
pub mod listen;
mod meter;

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::sign::SingleCertAndKey;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tracing::{debug, warn};

use self::batch::{BATCH_BYTES, Batch};
pub use self::gate::Gate;
use self::gate::{Answering, InProgress, Seat};
use self::listen::Listeners;
use self::meter::Metered;
use crate::body::{Body, describe};
use crate::drain::Drain;
use crate::pod::Pod;
use crate::{clusters, egress, pipeline, tls, webhook};

/// The apiserver's limit of 1 MiB, with the slack that Go's server adds.
pub const MAX_HEADER_BYTES: u32 = (1 << 20) + 4096;
/// HTTP/1.1 only. The parser reserves room for this many for each message, so it cannot be unlimited.
pub const MAX_HEADERS: usize = 16_384;

/// As long as at the apiserver. A JVM that starts with little CPU can need much of it.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(32);
/// How long an HTTP/1.1 connection may wait for its next request: as long as at the apiserver.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a drain waits for a new connection's first request. Clients do not retry that one.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_STREAMS: u32 = 1000;
/// What one stream can hold in either direction. The round trip is over loopback, so little is needed.
const STREAM_BUFFER: u32 = 64 << 10;

/// What a connection's requests are for, if that is not the pod's own apiserver.
pub enum Front {
    Cluster(clusters::Caller),
    Egress(egress::Caller),
    Webhook(webhook::Caller),
}

/// Serves the proxy port until the pod drains.
pub fn serve_home(pod: &Arc<Pod>, listeners: Listeners) -> anyhow::Result<()> {
    let tls = tls::acceptor(Arc::new(SingleCertAndKey::from(pod.identity.clone())), None)?;
    let gate = Gate::start(crate::descriptors::limit());
    accept(listeners, &gate, pod, &pod.drain, move |stream, connection| {
        let tls = tls.clone();
        async move { connection.serve_tls(stream, &tls, |_| None).await }
    });
    Ok(())
}

/// Has each connection to `listeners` served, in a task of its own, until `drain` begins.
pub fn accept<F: Future<Output = ()> + Send + 'static>(
    listeners: Listeners,
    gate: &Arc<Gate>,
    pod: &Arc<Pod>,
    drain: &Drain,
    serve: impl Fn(TcpStream, Connection) -> F + Clone + Send + 'static,
) {
    for listener in listeners {
        tokio::spawn(accept_all(listener, gate.clone(), pod.clone(), drain.clone(), serve.clone()));
    }
}

async fn accept_all<F: Future<Output = ()> + Send + 'static>(
    listener: Arc<TcpListener>,
    gate: Arc<Gate>,
    pod: Arc<Pod>,
    drain: Drain,
    serve: impl Fn(TcpStream, Connection) -> F,
) {
    let mut draining = pin!(drain.begun());
    loop {
        let next = async {
            gate.room(|| pod.budget.as_ref().is_none_or(|budget| budget.has_descriptor())).await;
            listen::accept(&listener).await
        };
        let (stream, _) = tokio::select! {
            biased;
            () = &mut draining => return,
            accepted = next => accepted,
        };
        gate.admit(|seat| {
            drain.spawn(serve(stream, Connection { pod: pod.clone(), seat, drain: drain.clone() }))
        });
    }
}

/// An accepted connection's place in its pod.
pub struct Connection {
    pub pod: Arc<Pod>,
    seat: Arc<Seat>,
    drain: Drain,
}

impl Connection {
    /// Ends the TLS of `stream`, and serves its requests for the front that its handshake has shown.
    pub async fn serve_tls(
        self,
        stream: TcpStream,
        tls: &TlsAcceptor,
        front: impl FnOnce(&rustls::ServerConnection) -> Option<Front>,
    ) {
        let mut stream = match timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) if is_rejection(&error) => {
                return warn!(%error, "a client refused the agent's certificate: it must trust the trust directory's ca.crt");
            }
            Ok(Err(error)) => return debug!(%error, "TLS handshake failed"),
            Err(_) => return debug!("TLS handshake timed out"),
        };
        let session = stream.get_mut().1;
        // Room for a whole batch, so that it takes one write.
        session.set_buffer_limit(Some(2 * BATCH_BYTES));
        let (speaks_http2, front) = (session.alpn_protocol() == Some(b"h2"), front(session));
        self.serve(Either::Left(stream), speaks_http2, front).await;
    }

    /// Serves the requests that come in clear on `stream`.
    pub async fn serve_plain(self, stream: TcpStream, speaks_http2: bool, front: Front) {
        self.serve(Either::Right(stream), speaks_http2, Some(front)).await;
    }

    /// Counts the connection as at work until the result is dropped, although it makes no request.
    pub fn occupy(&self) -> InProgress {
        self.seat.begin(Version::HTTP_2)
    }

    /// One type for both kinds of stream, so that the program has hyper's server only once.
    async fn serve(
        self,
        stream: Either<TlsStream<TcpStream>, TcpStream>,
        speaks_http2: bool,
        front: Option<Front>,
    ) {
        let Self { pod, seat, drain } = self;
        let (stream, asked) = (Metered::new(stream, seat.clone(), speaks_http2), Arc::new(Notify::new()));
        let service = Pipeline { pod, seat, front: front.map(Arc::new), asked: asked.clone() };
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
}

struct Pipeline {
    pod: Arc<Pod>,
    seat: Arc<Seat>,
    front: Option<Arc<Front>>,
    asked: Arc<Notify>,
}

impl Service<Request<Incoming>> for Pipeline {
    type Response = Response<Answering<Body>>;
    type Error = Infallible;
    /// Boxed, so that a watch does not keep room for the whole pipeline while it streams.
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        self.asked.notify_one();
        if request.version() != Version::HTTP_2 {
            // The read that completed the head may have taken in much of the body, which must not count as head.
            self.seat.set_head(self.seat.head().min(head_bytes(&request)));
        }
        let (pod, front, in_progress) =
            (self.pod.clone(), self.front.clone(), self.seat.begin(request.version()));
        Box::pin(async move {
            let reply = match front.as_deref() {
                Some(Front::Egress(caller)) => {
                    Box::pin(pipeline::outbound::handle(&pod, request, caller)).await
                }
                Some(Front::Webhook(caller)) => {
                    Box::pin(pipeline::admission::handle(&pod, request, caller)).await
                }
                front => {
                    let caller = if let Some(Front::Cluster(caller)) = front { Some(caller) } else { None };
                    pipeline::handle(&pod, request, caller).await
                }
            };
            Ok(in_progress.through(reply))
        })
    }
}

/// About how long the head of `request` was in HTTP/1.1.
fn head_bytes(request: &Request<Incoming>) -> usize {
    let target = request.uri().path_and_query().map_or(0, |it| it.as_str().len());
    let fields =
        request.headers().iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    target + fields.sum::<usize>()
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

//! Ends a connection's TLS, speaks HTTP/2 or HTTP/1.1 on it, and gives each request to its handler.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Join, Map, Ready, join, ready};
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tracing::{debug, warn};

use super::batch::{BATCH_BYTES, BatchedStream};
use super::limiter::{ConnectionPermit, RequestInProgress, TrackedReplyBody};
use super::meter::HeadLimitedStream;
use crate::body::{ResponseBody, describe};
use crate::drain::Drain;
use crate::http_limits::{MAX_HEADER_BYTES, MAX_HEADERS};
use crate::when_woken::WhenWoken;

/// The apiserver allows the same. A JVM that starts with little CPU can need much of it.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(32);
/// How long an HTTP/1.1 connection may wait for its next request: as long as at the apiserver.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long a drain waits for a new connection's first request. Clients do not retry that one.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_STREAMS: u32 = 1000;
/// What one stream can hold in either direction. The round trip is over loopback, so little is needed.
const STREAM_BUFFER: u32 = 64 << 10;

/// Answers the requests on one connection, which is to an apiserver, an outside host or the operator's webhook.
pub trait RequestHandler: Send + Sync {
    /// Dropping the future, as hyper does when the caller hangs up, cancels the request. It is boxed so that a watch
    /// does not keep room for the whole pipeline while it streams.
    fn handle(self: Arc<Self>, request: Request<Incoming>) -> BoxFuture<'static, Response<ResponseBody>>;
}

/// A connection that has been accepted, and counts against its port's limits.
pub struct AcceptedConnection {
    pub(super) permit: Arc<ConnectionPermit>,
    pub(super) drain: Drain,
}

impl AcceptedConnection {
    /// Ends the TLS of `stream`, and serves its requests with the handler that is made from its handshake.
    pub async fn serve_tls(
        self,
        stream: TcpStream,
        tls: &TlsAcceptor,
        handler: impl FnOnce(&rustls::ServerConnection) -> Arc<dyn RequestHandler>,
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
        let (speaks_http2, handler) = (session.alpn_protocol() == Some(b"h2"), handler(session));
        self.serve(Either::Left(stream), speaks_http2, handler).await;
    }

    /// Serves the requests that come in clear on `stream`.
    pub async fn serve_plain(self, stream: TcpStream, speaks_http2: bool, handler: Arc<dyn RequestHandler>) {
        self.serve(Either::Right(stream), speaks_http2, handler).await;
    }

    /// Counts the connection as busy until the result is dropped, although it makes no request.
    pub fn occupy(&self) -> RequestInProgress {
        self.permit.begin(Version::HTTP_2)
    }

    /// Takes one type for both kinds of stream, so that hyper's server is compiled only once.
    async fn serve(
        self,
        stream: Either<TlsStream<TcpStream>, TcpStream>,
        speaks_http2: bool,
        handler: Arc<dyn RequestHandler>,
    ) {
        let Self { permit, drain } = self;
        let (stream, asked) =
            (HeadLimitedStream::new(stream, permit.clone(), speaks_http2), Arc::new(Notify::new()));
        let service = HandlerService { permit, handler, asked: asked.clone() };
        let served = if speaks_http2 {
            let batch = BatchedStream::new(stream);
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

/// Gives hyper's requests to a [`RequestHandler`], and tells the limiter that each is in progress.
struct HandlerService {
    permit: Arc<ConnectionPermit>,
    handler: Arc<dyn RequestHandler>,
    /// Told of each request, so that a drain can wait for a connection's first.
    asked: Arc<Notify>,
}

type PendingReply = Join<BoxFuture<'static, Response<ResponseBody>>, Ready<RequestInProgress>>;

impl Service<Request<Incoming>> for HandlerService {
    type Response = Response<TrackedReplyBody<ResponseBody>>;
    type Error = Infallible;
    type Future = Map<
        PendingReply,
        fn((Response<ResponseBody>, RequestInProgress)) -> Result<Self::Response, Infallible>,
    >;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        self.asked.notify_one();
        if request.version() != Version::HTTP_2 {
            // The read that completed the head may have taken in much of the body, which must not count as head.
            self.permit.set_head(self.permit.head().min(head_bytes(&request)));
        }
        let in_progress = ready(self.permit.begin(request.version()));
        join(self.handler.clone().handle(request), in_progress)
            .map(|(reply, in_progress)| Ok(in_progress.through(reply)))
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
    let due = pin!(async {
        drain.begun().await;
        timeout(FIRST_REQUEST_TIMEOUT, asked.notified()).await
    });
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = WhenWoken::new(due) => wind_down(connection.as_mut()),
        ended = &mut connection => return ended,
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

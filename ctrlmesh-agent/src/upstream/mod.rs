//! The server's side: verified connections, and which one a request is sent on.
//!
//! Requests share HTTP/2 connections. HTTP/1.1 is for upgrades and the largest heads, for a load balancer that speaks
//! nothing else, and a short cut for [`reads`]. A request carries its caller's token. Callers with different client
//! certificates never share an [`Upstream`].

mod dial;
mod failure;
mod http1;
mod http2;
mod reads;
mod resolver;
mod socket;

use std::sync::Arc;

use ctrlmesh_policy::refusal::Refusal;
use http::header::UPGRADE;
use http::{Request, Response};
use tokio::time::Instant;
use tracing::{info, warn};

use self::dial::ConnectionKind;
use self::failure::SendFailure;
use crate::body::{RequestBody, ResponseBody};

pub use self::dial::{DialTarget, Dialer, ServerKind, ServerTrust, TIMEOUT, connect};
pub use self::resolver::{PodNames, Resolver};

/// How often to send a request that the apiserver has said it did not process.
const ATTEMPTS: usize = 3;

/// The connections to one server.
pub struct Upstream {
    dialer: Arc<Dialer>,
    http2: Arc<http2::Http2Pool>,
    http1: http1::Http1Pool,
    reads: Arc<reads::ReadConnections>,
    /// Held while dialling, so that a burst of requests opens one connection and not one each.
    last_failure: tokio::sync::Mutex<Option<(Instant, String)>>,
}

/// A connection of either protocol that can take a request now.
enum ReadyConnection {
    Http2(http2::StreamPermit),
    Http1(http1::Http1Connection),
}

impl Upstream {
    pub fn new(dialer: Dialer) -> Self {
        let (http2, http1, reads, last_failure) = Default::default();
        Self { dialer: Arc::new(dialer), http2, http1, reads, last_failure }
    }

    /// Sends `head`, whose URI is absolute. Dropping the future or the reply cancels the request.
    pub async fn send(
        &self,
        head: &Request<()>,
        payload: &mut RequestBody,
    ) -> Result<Response<ResponseBody>, Refusal> {
        let attempts = if matches!(payload, RequestBody::Whole(_)) { ATTEMPTS } else { 1 };
        for _ in 0..attempts {
            let sent = match self.channel(head).await.map_err(Refusal::Unreachable)? {
                ReadyConnection::Http2(slot) => slot.send(head.clone(), payload.lend()).await,
                ReadyConnection::Http1(connection) => {
                    self.http1.send(connection, head.clone(), payload.lend()).await
                }
            };
            match sent {
                Ok(reply) => return Ok(reply),
                Err(SendFailure::Unprocessed) => {}
                Err(SendFailure::Interrupted(cause)) => return Err(Refusal::Interrupted(cause)),
            }
        }
        Err(Refusal::Unprocessed)
    }

    /// Sends a GET that changes nothing and has an end, if there is a short cut for it just now.
    pub async fn read(&self, head: &Request<()>) -> Option<Response<ResponseBody>> {
        self.reads.send(head, &self.dialer).await
    }

    /// Fails unless there is a connection to send a request on, having made one if need be.
    pub async fn reach(&self) -> Result<(), Refusal> {
        if let ReadyConnection::Http1(connection) = self.shared().await.map_err(Refusal::Unreachable)? {
            self.http1.add(connection).await;
        }
        Ok(())
    }

    async fn channel(&self, head: &Request<()>) -> Result<ReadyConnection, String> {
        // Dialling is rare and its future is large: boxed, it takes no room in every request's.
        if head.headers().contains_key(UPGRADE) || !http2::can_carry(head) {
            return Box::pin(self.dial(ConnectionKind::Http1)).await;
        }
        self.shared().await
    }

    async fn shared(&self) -> Result<ReadyConnection, String> {
        match self.pooled() {
            Some(channel) => Ok(channel),
            None => Box::pin(self.grow()).await,
        }
    }

    fn pooled(&self) -> Option<ReadyConnection> {
        self.http2
            .slot()
            .map(ReadyConnection::Http2)
            .or_else(|| self.http1.take_idle().map(ReadyConnection::Http1))
    }

    async fn grow(&self) -> Result<ReadyConnection, String> {
        let asked = Instant::now();
        let mut last_failure = self.last_failure.lock().await;
        if let Some(channel) = self.pooled() {
            return Ok(channel);
        }
        // Those who waited for a dial share its failure, and do not each sit out a timeout in turn.
        if let Some((_, cause)) = last_failure.as_ref().filter(|(failed, _)| *failed > asked) {
            return Err(cause.clone());
        }
        let dialled = self.dial(ConnectionKind::Either).await;
        match (&dialled, last_failure.as_ref()) {
            _ if self.dialer.kind != ServerKind::Apiserver => {}
            (Err(cause), Some((_, known))) if cause == known => {}
            (Err(cause), _) => warn!(cause, "the apiserver cannot be reached"),
            (Ok(_), Some(_)) => info!("the apiserver can be reached again"),
            (Ok(_), None) => {}
        }
        *last_failure = dialled.as_ref().err().map(|cause| (Instant::now(), cause.clone()));
        dialled
    }

    async fn dial(&self, offer: ConnectionKind) -> Result<ReadyConnection, String> {
        let connect = async {
            anyhow::Ok(match self.dialer.dial(offer).await? {
                (stream, true) => ReadyConnection::Http2(
                    self.http2.add(stream, self.dialer.kind == ServerKind::Apiserver).await?,
                ),
                (stream, false) => {
                    ReadyConnection::Http1(http1::Http1Connection::start(stream, offer).await?)
                }
            })
        };
        connect.await.map_err(|error| format!("{error:#}"))
    }
}

//! The server's side: verified connections, and which one a request is sent on.
//!
//! Requests share HTTP/2 connections. HTTP/1.1 is for upgrades and the largest heads, for a load balancer that speaks
//! nothing else, and a short cut for [`reads`]. A request carries its caller's token. Callers with different client
//! certificates never share an [`Upstream`].

mod dial;
mod dial_queue;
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

use self::dial::ConnectionKind;
use self::dial_queue::{DialQueue, Dialled};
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
    dial_queue: DialQueue<ReadyConnection>,
}

/// A connection of either protocol that can take a request now.
enum ReadyConnection {
    Http2(http2::StreamPermit),
    Http1(http1::Http1Connection),
}

impl Upstream {
    pub fn new(dialer: impl Into<Arc<Dialer>>) -> Self {
        let (dialer, (http2, http1, reads)) = (dialer.into(), Default::default());
        let dial_queue = DialQueue::new(dialer.kind == ServerKind::Apiserver);
        Self { dialer, http2, http1, reads, dial_queue }
    }

    /// Another set of connections to the same server.
    pub fn separate(&self) -> Self {
        Self::new(self.dialer.clone())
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
            return Box::pin(self.dial(ConnectionKind::Http1)).await.map(|(connection, _)| connection);
        }
        self.shared().await
    }

    async fn shared(&self) -> Result<ReadyConnection, String> {
        match self.pooled() {
            Some(channel) => Ok(channel),
            None => {
                Box::pin(self.dial_queue.connection(|| self.pooled(), || self.dial(ConnectionKind::Either)))
                    .await
            }
        }
    }

    fn pooled(&self) -> Option<ReadyConnection> {
        self.http2
            .slot()
            .map(ReadyConnection::Http2)
            .or_else(|| self.http1.take_idle().map(ReadyConnection::Http1))
    }

    fn dial(&self, offer: ConnectionKind) -> impl Future<Output = Dialled<ReadyConnection>> + use<> {
        let (dialer, http2) = (self.dialer.clone(), self.http2.clone());
        async move { ReadyConnection::open(&dialer, &http2, offer).await.map_err(|error| format!("{error:#}")) }
    }
}

impl ReadyConnection {
    /// Makes a connection, and says how many requests it can carry at once.
    async fn open(
        dialer: &Dialer,
        http2: &Arc<http2::Http2Pool>,
        offer: ConnectionKind,
    ) -> anyhow::Result<(Self, usize)> {
        let (stream, is_http2) = dialer.dial(offer).await?;
        if !is_http2 {
            return Ok((Self::Http1(http1::Http1Connection::start(stream).await?), 1));
        }
        let (first, streams) = http2.add(stream, dialer.kind == ServerKind::Apiserver).await?;
        Ok((Self::Http2(first), streams))
    }
}

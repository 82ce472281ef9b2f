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

use self::dial::Offer;
use self::failure::Failure;
use crate::body::{Body, Payload};

pub use self::dial::{Dialer, Peer, TIMEOUT, Trust, Way, connect};
pub use self::resolver::{PodNames, Resolver};

/// How often to send a request that the apiserver has said it did not process.
const ATTEMPTS: usize = 3;

/// The connections to one server.
pub struct Upstream {
    dialer: Arc<Dialer>,
    http2: Arc<http2::Pool>,
    http1: http1::Pool,
    reads: Arc<reads::ReadConnections>,
    /// Held while dialling, so that a burst of requests opens one connection and not one each.
    last_failure: tokio::sync::Mutex<Option<(Instant, String)>>,
}

/// A connection of either protocol that can take a request now.
enum Channel {
    Http2(http2::Slot),
    Http1(http1::Connection),
}

impl Upstream {
    pub fn new(dialer: Dialer) -> Self {
        let (http2, http1, reads, last_failure) = Default::default();
        Self { dialer: Arc::new(dialer), http2, http1, reads, last_failure }
    }

    /// Sends `head`, whose URI is absolute. Dropping the future or the reply cancels the request.
    pub async fn send(&self, head: &Request<()>, payload: &mut Payload) -> Result<Response<Body>, Refusal> {
        let attempts = if matches!(payload, Payload::Whole(_)) { ATTEMPTS } else { 1 };
        for _ in 0..attempts {
            let sent = match self.channel(head).await.map_err(Refusal::Unreachable)? {
                Channel::Http2(slot) => slot.send(head.clone(), payload.lend()).await,
                Channel::Http1(connection) => self.http1.send(connection, head.clone(), payload.lend()).await,
            };
            match sent {
                Ok(reply) => return Ok(reply),
                Err(Failure::Unprocessed) => {}
                Err(Failure::Interrupted(cause)) => return Err(Refusal::Interrupted(cause)),
            }
        }
        Err(Refusal::Unprocessed)
    }

    /// Sends a GET that changes nothing and has an end, if there is a short cut for it just now.
    pub async fn read(&self, head: &Request<()>) -> Option<Response<Body>> {
        self.reads.send(head, &self.dialer).await
    }

    /// Fails unless there is a connection to send a request on, having made one if need be.
    pub async fn reach(&self) -> Result<(), Refusal> {
        if let Channel::Http1(connection) = self.shared().await.map_err(Refusal::Unreachable)? {
            self.http1.add(connection).await;
        }
        Ok(())
    }

    async fn channel(&self, head: &Request<()>) -> Result<Channel, String> {
        // Dialling is rare and its future is large: boxed, it takes no room in every request's.
        if head.headers().contains_key(UPGRADE) || !http2::can_carry(head) {
            return Box::pin(self.dial(Offer::Http1)).await;
        }
        self.shared().await
    }

    async fn shared(&self) -> Result<Channel, String> {
        match self.pooled() {
            Some(channel) => Ok(channel),
            None => Box::pin(self.grow()).await,
        }
    }

    fn pooled(&self) -> Option<Channel> {
        self.http2.slot().map(Channel::Http2).or_else(|| self.http1.take_idle().map(Channel::Http1))
    }

    async fn grow(&self) -> Result<Channel, String> {
        let asked = Instant::now();
        let mut last_failure = self.last_failure.lock().await;
        if let Some(channel) = self.pooled() {
            return Ok(channel);
        }
        // Those who waited for a dial share its failure, and do not each sit out a timeout in turn.
        if let Some((_, cause)) = last_failure.as_ref().filter(|(failed, _)| *failed > asked) {
            return Err(cause.clone());
        }
        let dialled = self.dial(Offer::Either).await;
        match (&dialled, last_failure.as_ref()) {
            _ if self.dialer.peer != Peer::Apiserver => {}
            (Err(cause), Some((_, known))) if cause == known => {}
            (Err(cause), _) => warn!(cause, "the apiserver cannot be reached"),
            (Ok(_), Some(_)) => info!("the apiserver can be reached again"),
            (Ok(_), None) => {}
        }
        *last_failure = dialled.as_ref().err().map(|cause| (Instant::now(), cause.clone()));
        dialled
    }

    async fn dial(&self, offer: Offer) -> Result<Channel, String> {
        let connect = async {
            anyhow::Ok(match self.dialer.dial(offer).await? {
                (stream, true) => {
                    Channel::Http2(self.http2.add(stream, self.dialer.peer == Peer::Apiserver).await?)
                }
                (stream, false) => Channel::Http1(http1::Connection::start(stream, offer).await?),
            })
        };
        connect.await.map_err(|error| format!("{error:#}"))
    }
}

//! A few HTTP/1.1 connections for gets and lists, which cost the agent and the apiserver less than on HTTP/2.
//!
//! They are only ever a short cut. A read that finds none free, or fails on one, goes the usual way; that is safe
//! because a read can be repeated. Writes need HTTP/2, which says whether a request was processed.

mod codec;
mod connection;
mod pool;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use parking_lot::{Mutex, MutexGuard};
use tracing::debug;

use self::connection::ReadConnection;
use self::pool::ReadPool;
use super::dial::{ConnectionKind, Dialer};
use super::http2::head_bytes;
use crate::body::ResponseBody;

const MAX_CONNECTIONS: usize = 4;
/// A connection is made for a read that comes this soon after another that found none. Rare reads are not worth one.
const SOON: Duration = Duration::from_secs(5);
/// A load balancer that closes each connection after one reply must not cost a handshake for each read.
const BETWEEN_DIALS: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// The apiserver counts a head's size differently in each protocol, so one near its limit stays on HTTP/2.
const MAX_HEADERS: usize = 32;
const MAX_HEAD_BYTES: usize = 32 << 10;

/// The short cut for one server's gets and lists.
#[derive(Default)]
pub struct ReadConnections {
    pool: Arc<ReadPool>,
    pacer: Mutex<DialPacer>,
}

/// Decides when another connection is worth its handshake.
#[derive(Default)]
struct DialPacer {
    last_miss: Option<Instant>,
    no_dial_until: Option<Instant>,
}

impl ReadConnections {
    /// The reply to a GET with no body, if the short cut gives one.
    pub async fn send(
        self: &Arc<Self>,
        head: &Request<()>,
        dialer: &Arc<Dialer>,
    ) -> Option<Response<ResponseBody>> {
        // The server would take the next request for the body that this one announces.
        let announces_body = head.headers().get_all(CONTENT_LENGTH).iter().any(|length| length != "0");
        if announces_body || head.headers().len() > MAX_HEADERS || head_bytes(head) > MAX_HEAD_BYTES {
            return None;
        }
        let Some(connection) = self.pool.lend() else {
            if self.pacer().miss(self.pool.open(), Instant::now()) {
                tokio::spawn(self.clone().grow(dialer.clone()));
            }
            return None;
        };
        let reply = connection.get(head).await;
        reply.inspect_err(|failure| debug!(%failure, "a read is sent again, on HTTP/2")).ok()
    }

    async fn grow(self: Arc<Self>, dialer: Arc<Dialer>) {
        match dialer.dial(ConnectionKind::Reads).await {
            Ok((stream, _)) => {
                self.pool.add(ReadConnection::new(stream));
                self.pacer().no_dial_until = Some(Instant::now() + BETWEEN_DIALS);
            }
            Err(error) => debug!(error = format!("{error:#}"), "reads stay on HTTP/2"),
        }
    }

    fn pacer(&self) -> MutexGuard<'_, DialPacer> {
        self.pacer.lock()
    }
}

impl DialPacer {
    /// Notes that a read found none of the `open` connections free, and says whether to make another.
    fn miss(&mut self, open: usize, now: Instant) -> bool {
        let should_dial = self.last_miss.replace(now).is_some_and(|last| now - last < SOON)
            && open < MAX_CONNECTIONS
            && self.no_dial_until.is_none_or(|until| now >= until);
        if should_dial {
            self.no_dial_until = Some(now + RETRY_AFTER);
        }
        should_dial
    }
}

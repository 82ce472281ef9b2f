//! A few HTTP/1.1 connections for gets and lists, which cost the agent and the apiserver less than on HTTP/2.
//!
//! They are only ever a short cut. A read that finds none free, or fails on one, goes the usual way; that is safe
//! because a read can be repeated. Writes need HTTP/2, which says whether a request was processed.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::{Request, Response};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::time::Instant;
use tracing::debug;

use super::dial::{Dialer, Offer};
use super::http1::in_origin_form;
use super::http2::head_bytes;
use crate::body::{self, Body};

const MAX_CONNECTIONS: usize = 4;
/// A connection is made for a read that comes this soon after another that found none. Rare reads are not worth one.
const SOON: Duration = Duration::from_secs(5);
/// An apiserver can spread HTTP/2 clients over its replicas with GOAWAY. These must move on by themselves.
const LIFETIME: Duration = Duration::from_secs(300);
/// A load balancer that closes each connection after one reply must not cost a handshake for each read.
const BETWEEN_DIALS: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// The apiserver counts a head's size differently in each protocol, so one near its limit stays on HTTP/2.
const MAX_HEADERS: usize = 32;
const MAX_HEAD_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each with the end of its life.
    connections: Vec<(SendRequest<Body>, Instant)>,
    last_miss: Option<Instant>,
    no_dial_until: Option<Instant>,
}

impl Pool {
    /// The reply to a GET with no body, if the short cut gives one.
    pub async fn send(self: &Arc<Self>, head: &Request<()>, dialer: &Arc<Dialer>) -> Option<Response<Body>> {
        if head.headers().len() > MAX_HEADERS || head_bytes(head) > MAX_HEAD_BYTES {
            return None;
        }
        let reply = {
            let (mut state, now) = (self.lock(), Instant::now());
            state.connections.retain(|(connection, end)| !connection.is_closed() && now < *end);
            let Some((free, _)) = state.connections.iter_mut().find(|it| it.0.is_ready()) else {
                if state.miss(now) {
                    tokio::spawn(self.clone().grow(dialer.clone()));
                }
                return None;
            };
            free.send_request(in_origin_form(head.clone()).map(|()| Body::default()))
        };
        let reply =
            reply.await.inspect_err(|error| debug!(%error, "a read is sent again, on HTTP/2")).ok()?;
        Some(reply.map(body::relayed))
    }

    async fn grow(self: Arc<Self>, dialer: Arc<Dialer>) {
        let connect =
            async { anyhow::Ok(handshake(TokioIo::new(dialer.dial(Offer::Reads).await?.0)).await?) };
        match connect.await {
            Ok((connection, driver)) => {
                // Its failure reaches whoever holds the request or the reply.
                tokio::spawn(driver);
                let mut state = self.lock();
                state.connections.push((connection, Instant::now() + LIFETIME));
                state.no_dial_until = Some(Instant::now() + BETWEEN_DIALS);
            }
            Err(error) => debug!(error = format!("{error:#}"), "reads stay on HTTP/2"),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// Notes that a read found no connection free, and says whether to make another.
    fn miss(&mut self, now: Instant) -> bool {
        let should_dial = self.last_miss.replace(now).is_some_and(|last| now - last < SOON)
            && self.connections.len() < MAX_CONNECTIONS
            && self.no_dial_until.is_none_or(|until| now >= until);
        if should_dial {
            self.no_dial_until = Some(now + RETRY_AFTER);
        }
        should_dial
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_frequent_reads_dial_and_only_one_at_a_time() {
        let (mut state, start) = (State::default(), Instant::now());
        let dials = [0, 10, 11, 12, 70, 71].map(|second| state.miss(start + Duration::from_secs(second)));
        assert_eq!(dials, [false, false, true, false, false, true]);
    }
}

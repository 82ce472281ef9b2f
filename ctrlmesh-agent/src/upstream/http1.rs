//! HTTP/1.1 to the apiserver: one request at a time on each connection.

use std::sync::{Arc, Mutex, PoisonError};

use http::header::HOST;
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;

use super::Failure;
use super::dial::Stream;
use crate::body::{self, Body, Payload, describe};
use crate::inbound::{MAX_HEADER_BYTES, MAX_HEADERS};

const MAX_IDLE: usize = 16;

/// Connections that are between requests.
#[derive(Default)]
pub struct Pool(Mutex<Vec<Connection>>);

pub struct Connection(SendRequest<Body>);

impl Pool {
    pub fn idle(&self) -> Option<Connection> {
        let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        idle.retain(|connection| connection.0.is_ready());
        idle.pop()
    }

    pub async fn take_back(self: Arc<Self>, mut connection: Connection) {
        if connection.0.ready().await.is_ok() {
            let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if idle.len() < MAX_IDLE {
                idle.push(connection);
            }
        }
    }
}

impl Connection {
    pub async fn start(stream: Stream) -> hyper::Result<Self> {
        let mut client = Builder::new();
        client.max_buf_size(MAX_HEADER_BYTES as usize).max_headers(MAX_HEADERS).title_case_headers(true);
        let (sender, connection) = client.handshake(TokioIo::new(stream)).await?;
        // Its failure reaches whoever holds the request or the reply.
        tokio::spawn(connection.with_upgrades());
        Ok(Self(sender))
    }

    pub(super) async fn send(
        mut self,
        head: Request<()>,
        payload: Payload,
        pool: &Arc<Pool>,
    ) -> Result<Response<Body>, Failure> {
        let request = in_origin_form(head).map(|()| match payload {
            Payload::Whole(content) => body::full(content),
            Payload::Streaming(incoming) => body::relayed(incoming),
        });
        let reply =
            self.0.try_send_request(request).await.map_err(|mut error| match error.take_message() {
                Some(_unsent) => Failure::Unprocessed,
                None => Failure::Interrupted(describe(&error.into_error())),
            })?;
        if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            tokio::spawn(pool.clone().take_back(self));
        }
        Ok(reply.map(body::relayed))
    }
}

/// Moves the host from the URI into a header.
pub fn in_origin_form(mut head: Request<()>) -> Request<()> {
    if let Some(host) = head.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        head.headers_mut().insert(HOST, host);
    }
    *head.uri_mut() = head.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    head
}

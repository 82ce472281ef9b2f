//! HTTP/1.1 to a server: one request at a time on each connection.

use http::header::HOST;
use http::{HeaderValue, Request, Response, Uri};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::{Mutex, MutexGuard};

use super::dial::UpstreamStream;
use super::failure::SendFailure;
use crate::body::{self, RequestBody, ResponseBody, describe};
use crate::http_limits::{MAX_HEADER_BYTES, MAX_HEADERS};

const MAX_IDLE: usize = 16;
/// Past this many, the pool lets go of the oldest, which closes once its reply has ended.
const MAX_CONNECTIONS: usize = 256;

/// Connections that can be used again. A busy one stays in the pool, and is idle again when its reply has ended.
#[derive(Default)]
pub struct Http1Pool(Mutex<Vec<Http1Connection>>);

pub struct Http1Connection {
    sender: SendRequest<ResponseBody>,
}

impl Http1Pool {
    /// Takes out a connection that is between requests. [`Self::send`] or [`Self::add`] puts it back.
    pub fn take_idle(&self) -> Option<Http1Connection> {
        let mut connections = self.trimmed();
        let position = connections.iter().position(|it| it.sender.is_ready())?;
        Some(connections.remove(position))
    }

    /// Adds a connection that has no request.
    pub async fn add(&self, mut connection: Http1Connection) {
        if connection.sender.ready().await.is_ok() {
            self.put(connection);
        }
    }

    /// Sends a request on `connection`, and keeps that for the next.
    pub async fn send(
        &self,
        mut connection: Http1Connection,
        head: Request<()>,
        payload: RequestBody,
    ) -> Result<Response<ResponseBody>, SendFailure> {
        let request = in_origin_form(head).map(|()| match payload {
            RequestBody::Whole(content) if content.is_empty() => ResponseBody::default(),
            RequestBody::Whole(content) => body::full(content),
            RequestBody::Streaming(incoming) => body::relayed(incoming),
        });
        let reply = connection.sender.try_send_request(request);
        self.put(connection);
        let reply = reply.await.map_err(|mut error| match error.take_message() {
            Some(_unsent) => SendFailure::Unprocessed,
            None => SendFailure::Interrupted(describe(&error.into_error())),
        })?;
        Ok(reply.map(body::relayed))
    }

    fn put(&self, connection: Http1Connection) {
        let mut connections = self.trimmed();
        if connections.len() >= MAX_CONNECTIONS {
            connections.remove(0);
        }
        connections.push(connection);
    }

    /// Locks the pool, and lets go of the connections that are closed, or idle and past [`MAX_IDLE`].
    fn trimmed(&self) -> MutexGuard<'_, Vec<Http1Connection>> {
        let (mut connections, mut idle) = (self.lock(), 0);
        connections.retain(|it| {
            idle += usize::from(it.sender.is_ready());
            !it.sender.is_closed() && (idle <= MAX_IDLE || !it.sender.is_ready())
        });
        connections
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Http1Connection>> {
        self.0.lock()
    }
}

impl Http1Connection {
    pub async fn start(stream: UpstreamStream) -> hyper::Result<Self> {
        let mut client = Builder::new();
        client.max_buf_size(MAX_HEADER_BYTES as usize).max_headers(MAX_HEADERS).title_case_headers(true);
        let (sender, connection) = client.handshake(TokioIo::new(stream)).await?;
        // Its failure reaches whoever holds the request or the reply.
        tokio::spawn(connection.with_upgrades());
        Ok(Self { sender })
    }
}

/// Moves the host from the URI into a header.
fn in_origin_form(mut head: Request<()>) -> Request<()> {
    if let Some(host) = head.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        head.headers_mut().insert(HOST, host);
    }
    *head.uri_mut() = head.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    head
}

#[cfg(test)]
mod tests;

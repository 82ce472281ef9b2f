//! HTTP/2 to the apiserver: as many connections as it takes for no request to queue.
//!
//! This uses `h2` and not hyper's client, which at the server's stream limit waits for a stream to end.
//! With watches, none does.

mod stream;

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use h2::{Ping, PingPong};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::dial::{self, UpstreamStream};
use crate::http_limits::{MAX_HEADER_BYTES, STREAM_WINDOW};
use crate::when_woken::WhenWoken;

/// The most streams on a connection, whatever the server allows.
const MAX_STREAMS: u32 = 1000;
const MAX_FRAME: u32 = 64 << 10;
/// The caller's pings stop at the agent, so only ours can tell that the apiserver's packets have vanished.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Http2Pool(Mutex<Http2Connections>);

#[derive(Default)]
struct Http2Connections {
    /// The connections, oldest first.
    all: Vec<Http2Connection>,
    /// The index of the connection that last had room. With 10,000 watches, a hundred before it are full.
    next: usize,
}

struct Http2Connection {
    sender: SendRequest<Bytes>,
    /// Each [`StreamPermit`] holds a reference, so the count is the number of streams, plus this one.
    users: Arc<()>,
}

/// The right to one stream on a connection.
pub struct StreamPermit {
    sender: SendRequest<Bytes>,
    claim: Arc<()>,
}

impl Http2Pool {
    /// Reserves a stream on a connection that has room.
    pub fn slot(&self) -> Option<StreamPermit> {
        let Http2Connections { all, next } = &mut *self.lock();
        if let Some(connection) = all.get_mut(*next)
            && connection.takes_requests()
            && connection.has_room()
        {
            return Some(connection.slot());
        }
        all.retain_mut(Http2Connection::takes_requests);
        *next = all.iter().position(Http2Connection::has_room).unwrap_or(all.len());
        all.get(*next).map(Http2Connection::slot)
    }

    /// Starts a connection, and reserves its first stream. Also returns how many streams it allows.
    pub async fn add(
        self: &Arc<Self>,
        stream: UpstreamStream,
        is_pinged: bool,
    ) -> anyhow::Result<(StreamPermit, usize)> {
        let (sender, mut driver) = Builder::new()
            .enable_push(false)
            .max_frame_size(MAX_FRAME)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_send_buffer_size(STREAM_WINDOW as usize)
            .initial_window_size(STREAM_WINDOW)
            // Room for every stream, so that watches which nobody reads never hold up another request.
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            // Frames for a cancelled stream may still be under way, and many can be cancelled at once.
            .max_concurrent_reset_streams(MAX_STREAMS as usize)
            .handshake(stream)
            .await?;
        let mut pings = driver.ping_pong().context("the connection's pings are taken")?;
        // The server's settings, with its stream limit, come before its first pong.
        tokio::select! {
            pong = timeout(dial::TIMEOUT, pings.ping(Ping::opaque())) => pong.context("no answer to a ping")??,
            ended = &mut driver => return Err(ended.map_or_else(Into::into, |()| anyhow::anyhow!("it hung up"))),
        };

        let connection = Http2Connection { sender, users: Arc::default() };
        ensure!(connection.has_room(), "it allows no streams");
        let supervise = supervise(pings, Arc::downgrade(self), Arc::downgrade(&connection.users));
        tokio::spawn(async move {
            let supervise = pin!(supervise);
            tokio::select! {
                biased;
                // A pong that has arrived must be read before its deadline is looked at.
                ended = driver => debug!(error = ended.err().map(display), "an apiserver connection ended"),
                () = WhenWoken::new(supervise), if is_pinged => warn!("the apiserver did not answer a ping: closing the connection and its watches"),
            }
        });
        let added = (connection.slot(), connection.max_streams());
        self.lock().all.push(connection);
        Ok(added)
    }

    /// Lets go of a connection with no streams, unless it is the first. It then closes itself.
    fn release_if_spare(&self, users: &Weak<()>) {
        let Http2Connections { all: connections, next } = &mut *self.lock();
        // Requests go back to the oldest that has room, so that the others can fall idle.
        *next = 0;
        let position = connections.iter().position(|it| Arc::as_ptr(&it.users) == users.as_ptr());
        if let Some(position) = position.filter(|&position| position > 0 && users.strong_count() == 1) {
            connections.remove(position);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Http2Connections> {
        self.0.lock()
    }
}

impl Http2Connection {
    /// False after a GOAWAY or a failure. Streams that are already open carry on without the pool.
    fn takes_requests(&mut self) -> bool {
        !matches!(self.sender.poll_ready(&mut Context::from_waker(Waker::noop())), Poll::Ready(Err(_)))
    }

    fn has_room(&self) -> bool {
        let streams = Arc::strong_count(&self.users) - 1;
        streams < self.max_streams()
    }

    fn max_streams(&self) -> usize {
        self.sender.current_max_send_streams().min(MAX_STREAMS as usize)
    }

    fn slot(&self) -> StreamPermit {
        StreamPermit { sender: self.sender.clone(), claim: self.users.clone() }
    }
}

/// Returns when the peer has gone silent.
async fn supervise(mut pings: PingPong, pool: Weak<Http2Pool>, users: Weak<()>) {
    loop {
        sleep(PING_INTERVAL).await;
        if timeout(PING_TIMEOUT, pings.ping(Ping::opaque())).await.is_err() {
            return;
        }
        if let Some(pool) = pool.upgrade() {
            pool.release_if_spare(&users);
        }
    }
}

/// Whether `head` is within the apiserver's limit as HTTP/2 counts it, which is less than HTTP/1.1 allows. Past it,
/// the apiserver may close the connection, with all the watches on it.
pub fn can_carry(head: &http::Request<()>) -> bool {
    head_bytes(head) <= 1 << 20
}

/// The size of `head`, as HTTP/2 counts it.
pub fn head_bytes(head: &http::Request<()>) -> usize {
    const FIELD_OVERHEAD: usize = 32;
    let (uri, fields) = (head.uri(), head.headers().iter());
    let target = uri.path_and_query().map_or(0, |it| it.as_str().len());
    let host = uri.authority().map_or(0, |it| it.as_str().len());
    let fields = fields.map(|(name, value)| name.as_str().len() + value.len() + FIELD_OVERHEAD);
    head.method().as_str().len() + target + host + fields.sum::<usize>()
}

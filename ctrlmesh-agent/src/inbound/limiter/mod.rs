//! Bounds what a pod's connections can hold while they ask for nothing.
//!
//! A connection with no request in progress is *idle*: it is in its handshake, in a request's head, or between
//! requests. When there are too many of those, or too many in all, new ones wait in the backlog, and those that stay
//! idle are closed. A request only updates a few counters for this, and takes no lock.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use http::{HeaderValue, Response, StatusCode, Version, header};
use http_body::{Body, Frame, SizeHint};
use parking_lot::{Mutex, MutexGuard};
use tokio::task::AbortHandle;
use tokio::time::sleep;
use tracing::{debug, warn};

/// The limit on open files may allow fewer. A tunnel counts twice, since it has a connection to the apiserver to itself.
const MAX_CONNECTIONS: usize = 16_384;
const MAX_IDLE: usize = 1024;
/// How long a connection may stay idle while others wait.
const GRACE: Duration = Duration::from_secs(2);
/// How long a new connection may wait before its first request. The apiserver allows an idle one as long.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(90);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const RECHECK_INTERVAL: Duration = Duration::from_millis(20);
/// An unfinished head of up to this size is not counted against [`MAX_HEAD_BYTES`].
const SMALL_HEAD_BYTES: usize = 16 << 10;
/// What the larger heads may hold together. Past it, the connection with the oldest is closed.
const MAX_HEAD_BYTES: usize = 8 << 20;

/// Limits the connections to one port.
pub struct ConnectionLimiter {
    capacity: usize,
    open: AtomicUsize,
    idle: AtomicUsize,
    table: Mutex<ConnectionTable>,
}

#[derive(Default)]
struct ConnectionTable {
    connections: HashMap<u64, ConnectionEntry>,
    next_id: u64,
    /// The connections with a large unfinished head, oldest first, and its size.
    heads: VecDeque<(u64, usize)>,
    thinned: Option<Instant>,
}

struct ConnectionEntry {
    requests: Arc<RequestActivity>,
    task: Option<AbortHandle>,
    /// Since when the connection is known to be idle, and how many requests it had made by then.
    idle_since: Option<(Instant, usize)>,
}

#[derive(Default)]
struct RequestActivity {
    begun: AtomicUsize,
    in_progress: AtomicUsize,
}

impl ConnectionLimiter {
    /// Starts a limiter for a port that may use this many file `descriptors`.
    pub fn start(descriptors: usize) -> Arc<Self> {
        let limiter = Self::new(descriptors);
        tokio::spawn(limiter.clone().expire_silent());
        limiter
    }

    fn new(descriptors: usize) -> Arc<Self> {
        // The rest is for the apiserver's side, the admin port and files.
        let for_callers = (descriptors - descriptors / 16).saturating_sub(192).max(descriptors / 4);
        Arc::new(Self {
            capacity: for_callers.min(MAX_CONNECTIONS),
            open: AtomicUsize::new(0),
            idle: AtomicUsize::new(0),
            table: Mutex::default(),
        })
    }

    /// Resolves when there is room for another connection, having made some if need be. A node may have no
    /// descriptor to spare for this pod, however few it has.
    pub async fn room(&self, has_descriptor: impl Fn() -> bool) {
        while self.is_crowded() || !has_descriptor() {
            self.close_idle(Instant::now());
            sleep(RECHECK_INTERVAL).await;
        }
    }

    /// Counts a new connection, which `spawn` serves in a task that the limiter may abort.
    pub fn admit(self: &Arc<Self>, spawn: impl FnOnce(Arc<ConnectionPermit>) -> AbortHandle) {
        let (requests, mut table) = (Arc::<RequestActivity>::default(), self.lock());
        let id = table.next_id;
        table.next_id += 1;
        let entry =
            ConnectionEntry { requests: requests.clone(), task: None, idle_since: Some((Instant::now(), 0)) };
        table.connections.insert(id, entry);
        // A runtime that is shutting down drops the permit at once, which takes the lock.
        drop(table);
        self.open.fetch_add(1, Relaxed);
        self.idle.fetch_add(1, Relaxed);
        let (head, is_tunnel) = Default::default();
        let task = spawn(Arc::new(ConnectionPermit { limiter: self.clone(), id, requests, head, is_tunnel }));
        self.lock().connections.entry(id).and_modify(|entry| entry.task = Some(task));
    }

    /// Closes the connections that never get as far as a request, for as long as it is polled.
    async fn expire_silent(self: Arc<Self>) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            self.expire(Instant::now());
        }
    }

    fn expire(&self, now: Instant) {
        for entry in self.lock().connections.values_mut() {
            if entry.requests.begun.load(Relaxed) == 0 && entry.idle_for(now) >= FIRST_REQUEST_TIMEOUT {
                debug!("closing a connection that has made no request");
                entry.close();
            }
        }
    }

    fn is_crowded(&self) -> bool {
        self.open.load(Relaxed) >= self.capacity || self.idle.load(Relaxed) >= MAX_IDLE
    }

    fn close_idle(&self, now: Instant) {
        let mut table = self.lock();
        if table.thinned.is_some_and(|last| now.duration_since(last) < GRACE) {
            return;
        }
        table.thinned = Some(now);
        let mut closed = 0;
        for entry in table.connections.values_mut() {
            if entry.idle_for(now) >= GRACE {
                entry.close();
                closed += 1;
            }
        }
        let (open, idle) = (self.open.load(Relaxed), self.idle.load(Relaxed));
        warn!(
            open,
            spare = idle,
            closed,
            capacity = self.capacity,
            "too many connections: new ones must wait"
        );
    }

    fn lock(&self) -> MutexGuard<'_, ConnectionTable> {
        self.table.lock()
    }
}

impl ConnectionEntry {
    /// For how long the connection has been idle, at least. Requests read no clock, so this counts from an earlier call.
    fn idle_for(&mut self, now: Instant) -> Duration {
        let begun = self.requests.begun.load(Relaxed);
        self.idle_since = match self.idle_since {
            _ if self.requests.in_progress.load(Relaxed) > 0 => None,
            Some((since, then)) if then == begun => Some((since, begun)),
            _ => Some((now, begun)),
        };
        self.idle_since.map_or(Duration::ZERO, |(since, _)| now.duration_since(since))
    }

    fn close(&self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}

/// Counts one connection against the limiter, until the last reference to it is dropped.
pub struct ConnectionPermit {
    limiter: Arc<ConnectionLimiter>,
    id: u64,
    requests: Arc<RequestActivity>,
    /// How much has been read of a head that is not whole yet.
    head: AtomicUsize,
    is_tunnel: AtomicBool,
}

impl ConnectionPermit {
    /// Notes that a request has arrived.
    pub fn begin(self: &Arc<Self>, version: Version) -> RequestInProgress {
        self.requests.begun.fetch_add(1, Relaxed);
        if self.requests.in_progress.fetch_add(1, Relaxed) == 0 {
            self.limiter.idle.fetch_sub(1, Relaxed);
        }
        let mut is_last = false;
        if version != Version::HTTP_2 {
            // The connection would keep the buffer that this head has stretched.
            is_last = self.head() > 4 * SMALL_HEAD_BYTES;
            self.set_head(0);
        }
        RequestInProgress { permit: self.clone(), is_last }
    }

    pub fn is_idle(&self) -> bool {
        self.requests.in_progress.load(Relaxed) == 0
    }

    pub fn head(&self) -> usize {
        self.head.load(Relaxed)
    }

    pub fn set_head(&self, bytes: usize) {
        let earlier = self.head();
        self.head.store(bytes, Relaxed);
        if bytes.max(earlier) <= SMALL_HEAD_BYTES {
            return;
        }
        let heads = &mut self.limiter.lock().heads;
        match (heads.iter().position(|(id, _)| *id == self.id), bytes > SMALL_HEAD_BYTES) {
            (Some(position), true) => heads[position].1 = bytes,
            (Some(position), false) => _ = heads.remove(position),
            (None, true) => heads.push_back((self.id, bytes)),
            (None, false) => {}
        }
    }

    /// Whether the connection may read more. If not, another has been told to close, and must be given the time.
    pub fn may_read(&self) -> bool {
        if self.head() <= SMALL_HEAD_BYTES {
            return true;
        }
        let table = self.limiter.lock();
        let is_within = table.heads.iter().map(|(_, bytes)| bytes).sum::<usize>() <= MAX_HEAD_BYTES;
        if !is_within && let Some(oldest) = table.heads.front().and_then(|(id, _)| table.connections.get(id))
        {
            debug!("closing a connection with unfinished headers, to make room for others");
            oldest.close();
        }
        is_within
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.set_head(0);
        self.limiter.open.fetch_sub(1 + usize::from(*self.is_tunnel.get_mut()), Relaxed);
        self.limiter.idle.fetch_sub(self.is_idle().into(), Relaxed);
        self.limiter.lock().connections.remove(&self.id);
    }
}

/// A request that keeps its connection from being idle.
pub struct RequestInProgress {
    permit: Arc<ConnectionPermit>,
    is_last: bool,
}

impl RequestInProgress {
    /// Keeps the request in progress for as long as `reply` lasts, or the tunnel that it opens.
    pub fn through<B>(self, mut reply: Response<B>) -> Response<TrackedReplyBody<B>> {
        let ConnectionPermit { limiter, requests, is_tunnel, .. } = &*self.permit;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS && !is_tunnel.swap(true, Relaxed) {
            requests.in_progress.fetch_add(1, Relaxed);
            limiter.open.fetch_add(1, Relaxed);
        } else if self.is_last {
            reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        reply.map(|body| TrackedReplyBody { body, _request: self })
    }
}

impl Drop for RequestInProgress {
    fn drop(&mut self) {
        if self.permit.requests.in_progress.fetch_sub(1, Relaxed) == 1 {
            self.permit.limiter.idle.fetch_add(1, Relaxed);
        }
    }
}

/// The body of a reply to a request that is [`RequestInProgress`].
pub struct TrackedReplyBody<B> {
    body: B,
    _request: RequestInProgress,
}

impl<B: Body + Unpin> Body for TrackedReplyBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests;

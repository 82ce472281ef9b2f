//! Lends out the connections for reads, and closes those that are old or unused.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use ctrlmesh_policy::refusal::Refusal;
use http::{Request, Response};
use http_body::Frame;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::connection::ReadConnection;
use crate::body::{ResponseBody, describe};

/// A connection is closed once it has had no request for between one and two times this long.
const IDLE_PERIOD: Duration = Duration::from_secs(60);
/// An apiserver can spread HTTP/2 clients over its replicas with GOAWAY. These must move on by themselves.
const LIFETIME_PERIODS: usize = 5;

#[derive(Default)]
pub struct ReadPool(Mutex<Vec<Arc<Mutex<PoolSlot>>>>);

/// The place of one connection in the pool.
struct PoolSlot {
    state: SlotState,
    was_used: bool,
}

enum SlotState {
    Idle(Box<ReadConnection>),
    Lent,
    Closed,
}

/// A connection that is out of the pool for one request, and the body of the reply. Dropping it early closes the
/// connection, which cancels the request.
pub struct LentConnection {
    /// `None` once the reply has ended.
    connection: Option<Box<ReadConnection>>,
    slot: Weak<Mutex<PoolSlot>>,
}

impl ReadPool {
    pub fn add(self: &Arc<Self>, connection: ReadConnection) {
        let slot =
            Arc::new(Mutex::new(PoolSlot { state: SlotState::Idle(connection.into()), was_used: true }));
        tokio::spawn(retire(Arc::downgrade(self), Arc::downgrade(&slot)));
        self.0.lock().push(slot);
    }

    /// Lends the oldest idle connection.
    pub fn lend(&self) -> Option<LentConnection> {
        self.0.lock().iter().find_map(LentConnection::from_slot)
    }

    /// How many connections are idle or lent.
    pub fn open(&self) -> usize {
        let mut slots = self.0.lock();
        slots.retain(|slot| !matches!(slot.lock().state, SlotState::Closed));
        slots.len()
    }
}

/// Takes `slot` out of the pool when its time is up. If its connection is lent then, that closes after its reply.
async fn retire(pool: Weak<ReadPool>, slot: Weak<Mutex<PoolSlot>>) {
    for _ in 0..LIFETIME_PERIODS {
        if !slot.upgrade().is_some_and(|slot| std::mem::take(&mut slot.lock().was_used)) {
            break;
        }
        sleep(IDLE_PERIOD).await;
    }
    if let Some(pool) = pool.upgrade() {
        pool.0.lock().retain(|it| Arc::as_ptr(it) != slot.as_ptr());
    }
}

impl LentConnection {
    fn from_slot(slot: &Arc<Mutex<PoolSlot>>) -> Option<Self> {
        let PoolSlot { state, was_used } = &mut *slot.lock();
        match std::mem::replace(state, SlotState::Lent) {
            SlotState::Idle(connection) => {
                *was_used = true;
                Some(Self { connection: Some(connection), slot: Arc::downgrade(slot) })
            }
            other => {
                *state = other;
                None
            }
        }
    }

    pub async fn get(mut self, head: &Request<()>) -> std::io::Result<Response<ResponseBody>> {
        let connection = self.connection.as_mut().ok_or(std::io::ErrorKind::NotConnected)?;
        let reply = connection.get(head).await?;
        Ok(reply.map(|()| ResponseBody::new(self)))
    }

    fn give_back(&mut self) {
        if let Some((connection, slot)) = self.connection.take().zip(self.slot.upgrade()) {
            slot.lock().state = connection.reuse().map_or(SlotState::Closed, SlotState::Idle);
        }
    }
}

impl Drop for LentConnection {
    fn drop(&mut self) {
        self.give_back();
    }
}

impl http_body::Body for LentConnection {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        let Some(connection) = &mut self.connection else { return Poll::Ready(None) };
        let frame = ready!(connection.poll_frame(cx));
        // The next read need not wait until this one's caller has taken the last piece.
        if connection.has_reply_ended() {
            self.give_back();
        }
        Poll::Ready(frame.map_err(|error| Refusal::Interrupted(describe(&error))).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.connection.as_ref().is_none_or(|connection| connection.has_reply_ended())
    }
}

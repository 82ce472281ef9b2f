//! Reads reviews within a bounded amount of memory, so that one whose caller stalls does not hold up others.
//!
//! A review takes none of the shared memory until more of it has come than its connection would buffer anyway. It then
//! takes room for all of itself, so that half-read reviews never wait for each other. It keeps that room only while its
//! body comes at a fair rate, or nobody else waits.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::webhook::MAX_REVIEW_BYTES;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep_until};

use crate::http_limits::STREAM_WINDOW;

/// What the reviews that are under way may hold together.
const MAX_HELD_BYTES: usize = 2 * MAX_REVIEW_BYTES;
const UNCOUNTED_BYTES: usize = STREAM_WINDOW as usize;
/// How far a body may fall behind [`MIN_BYTES_A_SECOND`] before it counts as stalled.
const MAX_LAG: Duration = Duration::from_millis(500);
const MIN_BYTES_A_SECOND: u32 = 1 << 20;

/// The memory that large reviews share.
pub struct ReviewMemory {
    room: Semaphore,
    /// How many reviews wait for room.
    waiting: watch::Sender<usize>,
}

/// A review's body, whose memory stays reserved until this is dropped.
pub struct HeldReview<'a> {
    pub body: Bytes,
    _room: Option<SemaphorePermit<'a>>,
}

struct WaitingReview<'a>(&'a watch::Sender<usize>);

impl Drop for WaitingReview<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Default for ReviewMemory {
    fn default() -> Self {
        Self { room: Semaphore::new(MAX_HELD_BYTES), waiting: watch::Sender::new(0) }
    }
}

impl ReviewMemory {
    /// Reads all of `body`, which has at most `length` bytes.
    pub async fn read(
        &self,
        mut body: impl Body<Data = Bytes, Error: Display> + Unpin,
        length: usize,
    ) -> Result<HeldReview<'_>, Refusal> {
        let (mut content, mut room, mut due) = (Vec::new(), None, Instant::now());
        loop {
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame.transpose().map_err(|it| bad(&format!("broke off: {it}")))?,
                () = self.wanted_after(due), if room.is_some() => {
                    return Err(bad("has stalled, and other reviews need its memory"));
                }
            };
            let Some(frame) = frame else { break };
            let data = frame.into_data().unwrap_or_default();
            let read = content.len() + data.len();
            if read > length {
                return Err(bad("is larger than 8 MiB"));
            }
            due = (due + Duration::from_secs(data.len() as u64) / MIN_BYTES_A_SECOND)
                .min(Instant::now() + MAX_LAG);
            if room.is_none() && read > UNCOUNTED_BYTES {
                room = Some(self.reserve(length as u32).await?);
                content.reserve_exact(length - content.len());
                due = Instant::now() + MAX_LAG;
            }
            content.extend_from_slice(&data);
        }
        content.shrink_to_fit();
        drop(room.as_mut().and_then(|it| it.split(length - content.len())));
        Ok(HeldReview { body: content.into(), _room: room })
    }

    async fn reserve(&self, bytes: u32) -> Result<SemaphorePermit<'_>, Refusal> {
        if let Ok(room) = self.room.try_acquire_many(bytes) {
            return Ok(room);
        }
        self.waiting.send_modify(|count| *count += 1);
        let _waiting = WaitingReview(&self.waiting);
        self.room.acquire_many(bytes).await.map_err(|closed| Refusal::NoOwner(closed.to_string()))
    }

    /// Returns once it is past `due` and a review waits for room.
    async fn wanted_after(&self, due: Instant) {
        sleep_until(due).await;
        // The sender lives as long as `self`.
        let _ = self.waiting.subscribe().wait_for(|count| *count > 0).await;
    }
}

fn bad(problem: &str) -> Refusal {
    Refusal::BadRequest(format!("the request body {problem}"))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::future::join_all;
    use futures_util::{StreamExt, stream};
    use http_body::Frame;
    use http_body_util::StreamBody;
    use tokio::time::sleep;

    use super::*;

    const CHUNK: usize = 64 << 10;

    /// Reads a body of unknown length, whose `quick` chunks come at once and whose `slow` ones each take `pause`.
    async fn read(
        memory: &ReviewMemory,
        quick: usize,
        slow: usize,
        pause: Duration,
    ) -> Result<usize, Refusal> {
        let chunks = stream::iter(0..quick + slow).then(move |index| async move {
            if index >= quick {
                sleep(pause).await;
            }
            Ok::<_, Infallible>(Frame::data(Bytes::from_static(&[b' '; CHUNK])))
        });
        Ok(memory.read(StreamBody::new(Box::pin(chunks)), MAX_REVIEW_BYTES).await?.body.len() / CHUNK)
    }

    /// How long a review of 1 MiB takes behind `others` that send `quick` chunks, and then one for each `pause`.
    async fn delay_behind(others: usize, quick: usize, pause: Duration) -> Duration {
        let memory = ReviewMemory::default();
        let timed = async {
            sleep(Duration::from_millis(100)).await;
            let started = Instant::now();
            assert_eq!(read(&memory, 16, 0, Duration::ZERO).await, Ok(16));
            started.elapsed()
        };
        tokio::join!(join_all((0..others).map(|_| read(&memory, quick, 20, pause))), timed).1
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_stalls_or_trickles_gives_way() {
        let stall = Duration::from_secs(9);
        assert_eq!(delay_behind(100, 4, stall).await, Duration::ZERO);
        assert!(delay_behind(2, 100, stall).await <= MAX_LAG);
        assert!(delay_behind(2, 5, Duration::from_millis(400)).await <= MAX_LAG);
    }

    #[tokio::test(start_paused = true)]
    async fn no_body_is_given_up_that_keeps_coming_or_is_in_nobodys_way() {
        let memory = ReviewMemory::default();
        let burst = join_all((0..10).map(|_| read(&memory, 0, 100, Duration::from_millis(50)))).await;
        assert_eq!(burst, vec![Ok(100); 10]);
        assert_eq!(read(&memory, 10, 1, Duration::from_secs(9)).await, Ok(11));
        assert_eq!(read(&memory, 129, 0, Duration::ZERO).await, Err(bad("is larger than 8 MiB")));
        assert_eq!((memory.room.available_permits(), *memory.waiting.borrow()), (MAX_HELD_BYTES, 0));
    }
}

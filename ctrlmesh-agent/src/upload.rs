//! A request's body while it comes from the caller, and what becomes of the rest when the request is refused.
//!
//! An HTTP/1.1 connection with an unread body must be closed, and an HTTP/2 stream with one is reset. Either can cost
//! the caller its answer, so the rest is read and discarded first.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use ctrlmesh_policy::webhook::MAX_REVIEW_BYTES;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// A webhook's review is the largest body that a caller has reason to send.
const MAX_DISCARDED_BYTES: u64 = MAX_REVIEW_BYTES as u64;
const MAX_DISCARD: Duration = Duration::from_secs(10);
/// A caller that is silent for this long may be waiting for the answer, as a streaming gRPC client does.
const MAX_SILENCE: Duration = Duration::from_secs(2);

/// A body that goes back to its [`UnreadBody`] if it is dropped before its end, by whichever stage or task has it then.
pub struct StreamingBody {
    source: Option<(Incoming, oneshot::Sender<Incoming>)>,
    scanner: Option<BodyScanner>,
}

/// Is shown each chunk of a [`StreamingBody`] before any stage or server does, and says whether to stop there.
pub type BodyScanner = Box<dyn FnMut(&[u8]) -> bool + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error(transparent)]
    Broken(hyper::Error),
    #[error("the agent has stopped it")]
    Stopped,
}

/// What will be left of an [`StreamingBody`].
pub struct UnreadBody(oneshot::Receiver<Incoming>);

impl StreamingBody {
    pub fn new(incoming: Incoming) -> (Self, UnreadBody) {
        let (sender, receiver) = oneshot::channel();
        (Self { source: Some((incoming, sender)), scanner: None }, UnreadBody(receiver))
    }

    pub fn set_scanner(&mut self, scanner: BodyScanner) {
        self.scanner = Some(scanner);
    }
}

impl Body for StreamingBody {
    type Data = Bytes;
    type Error = UploadError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, UploadError>>> {
        let Some((incoming, _)) = &mut self.source else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(incoming).poll_frame(cx));
        if !matches!(frame, Some(Ok(_))) {
            self.source = None;
        }
        Poll::Ready(frame.map(|frame| {
            let frame = frame.map_err(UploadError::Broken)?;
            let is_stopped =
                self.scanner.as_mut().zip(frame.data_ref()).is_some_and(|(stops, data)| stops(data));
            if is_stopped { Err(UploadError::Stopped) } else { Ok(frame) }
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.source.as_ref().is_none_or(|(incoming, _)| incoming.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.source.as_ref().map_or(SizeHint::with_exact(0), |(incoming, _)| incoming.size_hint())
    }
}

impl Drop for StreamingBody {
    fn drop(&mut self) {
        if let Some((incoming, sender)) = self.source.take() {
            // Nobody waits for it once the request has been answered.
            let _ = sender.send(incoming);
        }
    }
}

impl UnreadBody {
    /// Reads the rest of the body and keeps none of it. It gives up on one that is too long or too slow.
    pub async fn discard(self) {
        let read = async {
            let mut rest = timeout(MAX_SILENCE, self.0).await.ok()?.ok()?;
            let mut room = MAX_DISCARDED_BYTES;
            while rest.size_hint().lower() <= room {
                let frame = timeout(MAX_SILENCE, rest.frame()).await.ok()??.ok()?;
                room = room.checked_sub(frame.data_ref().map_or(0, |data| data.len() as u64))?;
            }
            Some(())
        };
        // The caller is answered however this ends.
        let _ = timeout(MAX_DISCARD, read).await;
    }
}

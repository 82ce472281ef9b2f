//! Joins the chunks of a reply that is not a stream into a few large pieces.
//!
//! The apiserver sends the head, each object of a list and the end one by one. Each would cost the agent a write,
//! and the caller a wake-up.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use ctrlmesh_policy::refusal::Refusal;
use http::Response;
use http_body::Frame;

use crate::body::ResponseBody;

const PIECE_BYTES: usize = 64 << 10;
const SHORT_BYTES: usize = 8 << 10;

/// Returns when the first piece can go out with the head.
pub async fn reply(reply: Response<ResponseBody>) -> Response<ResponseBody> {
    let (head, source) = reply.into_parts();
    let mut coalesced = CoalescedBody::new(source);
    poll_fn(|cx| coalesced.poll_fill(cx)).await;
    Response::from_parts(head, ResponseBody::new(coalesced))
}

/// As [`reply`], and gives the body as well if it is no longer than one piece.
pub async fn peek(reply: Response<ResponseBody>) -> (Response<ResponseBody>, Option<Bytes>) {
    let (head, source) = reply.into_parts();
    let mut coalesced = CoalescedBody::new(source);
    poll_fn(|cx| coalesced.poll_fill(cx)).await;
    if !coalesced.joined.is_empty() {
        coalesced.first = mem::take(&mut coalesced.joined).freeze();
    }
    let whole = matches!(coalesced.after, AfterBuffer::Nothing).then(|| coalesced.first.clone());
    (Response::from_parts(head, ResponseBody::new(coalesced)), whole)
}

/// A body whose small chunks are joined.
pub struct CoalescedBody {
    source: ResponseBody,
    /// The buffered bytes while they are a single chunk, which is not copied.
    first: Bytes,
    joined: BytesMut,
    after: AfterBuffer,
}

/// What follows the bytes that are buffered.
enum AfterBuffer {
    More,
    Last(Result<Frame<Bytes>, Refusal>),
    Nothing,
}

impl CoalescedBody {
    pub fn new(source: ResponseBody) -> Self {
        Self { source, first: Bytes::new(), joined: BytesMut::new(), after: AfterBuffer::More }
    }

    fn held(&self) -> usize {
        self.first.len() + self.joined.len()
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while matches!(self.after, AfterBuffer::More) && self.held() < PIECE_BYTES {
            match ready!(http_body::Body::poll_frame(Pin::new(&mut self.source), cx)) {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) => self.hold(data),
                    Err(trailers) => self.after = AfterBuffer::Last(Ok(trailers)),
                },
                Some(Err(error)) => self.after = AfterBuffer::Last(Err(error)),
                None => self.after = AfterBuffer::Nothing,
            }
        }
        Poll::Ready(())
    }

    fn hold(&mut self, data: Bytes) {
        if self.held() == 0 {
            self.first = data;
        } else if !data.is_empty() {
            // Most replies of several chunks are long. One that stays short is copied once more, and takes little room.
            let wanted = self.held() + data.len();
            self.joined.reserve(
                if wanted < SHORT_BYTES { wanted } else { PIECE_BYTES + data.len() } - self.joined.len(),
            );
            self.joined.extend_from_slice(&mem::take(&mut self.first));
            self.joined.extend_from_slice(&data);
        }
    }
}

impl http_body::Body for CoalescedBody {
    type Data = Bytes;
    type Error = Refusal;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Refusal>>> {
        ready!(self.poll_fill(cx));
        Poll::Ready(if !self.first.is_empty() {
            Some(Ok(Frame::data(mem::take(&mut self.first))))
        } else if !self.joined.is_empty() {
            Some(Ok(Frame::data(mem::take(&mut self.joined).freeze())))
        } else if let AfterBuffer::Last(last) = mem::replace(&mut self.after, AfterBuffer::Nothing) {
            Some(last)
        } else {
            None
        })
    }

    fn is_end_stream(&self) -> bool {
        self.held() == 0 && matches!(self.after, AfterBuffer::Nothing)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use http_body::Body as _;
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    fn coalesced(chunks: Vec<Result<Bytes, Refusal>>) -> CoalescedBody {
        CoalescedBody::new(ResponseBody::new(StreamBody::new(stream::iter(
            chunks.into_iter().map(|it| it.map(Frame::data)),
        ))))
    }

    #[tokio::test]
    async fn small_chunks_leave_as_large_pieces_and_the_last_carries_the_end() -> Result<(), Refusal> {
        let sent: Vec<u8> = (0..200_000).map(|it| (it % 251) as u8).collect();
        let mut body = coalesced(sent.chunks(9000).map(|it| Ok(Bytes::copy_from_slice(it))).collect());
        let mut pieces = Vec::new();
        while !body.is_end_stream() {
            pieces
                .push(body.frame().await.transpose()?.and_then(|it| it.into_data().ok()).unwrap_or_default());
        }
        assert_eq!(pieces.iter().map(Bytes::len).collect::<Vec<_>>(), [72_000, 72_000, 56_000]);
        assert!(pieces.concat() == sent);
        Ok(())
    }

    #[tokio::test]
    async fn a_reply_that_breaks_off_never_looks_whole() {
        let failure = Refusal::Interrupted("gone".to_owned());
        let mut body = coalesced(vec![Ok("a".into()), Ok("b".into()), Err(failure.clone())]);
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "ab");
        assert!(!body.is_end_stream());
        assert_eq!(body.frame().await.unwrap().unwrap_err(), failure);
    }
}

//! One GET after another on an HTTP/1.1 connection, each in the task of its request.
//!
//! hyper's client has a task for each connection, and passes a copy of the request and the reply through channels.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::{Request, Response};
use http_body::Frame;
use tokio::io::AsyncWriteExt;
use tokio_util::io::poll_read_buf;

use super::codec::{self, BodyDecoder, ReplyHead, UnreadableReply};
use crate::upstream::dial::UpstreamStream;

/// The room for a reply's first read. It doubles for as long as reads fill it.
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;
/// The most that is held of a head, of a chunk's size or of trailers.
const MAX_UNPARSED_BYTES: usize = 256 << 10;

/// A connection, and how far its reply has been read.
pub struct ReadConnection {
    stream: UpstreamStream,
    buffer: BytesMut,
    read_bytes: usize,
    body: BodyDecoder,
    /// False from a request until the head of its reply says otherwise.
    keeps_alive: bool,
}

impl ReadConnection {
    pub fn new(stream: UpstreamStream) -> Self {
        let (buffer, body) = (BytesMut::new(), BodyDecoder::End);
        Self { stream, buffer, read_bytes: MIN_READ_BYTES, body, keeps_alive: true }
    }

    /// Sends a GET, and returns the head of its reply. [`Self::poll_frame`] gives the body.
    pub async fn get(&mut self, head: &Request<()>) -> io::Result<Response<()>> {
        self.keeps_alive = false;
        // Nothing reads an idle connection. A load balancer's 408 on closing one must not pass for this reply.
        if poll_fn(|cx| Poll::Ready(self.poll_more(cx).is_ready())).await {
            return Err(io::Error::other(
                "the server has closed the connection, or has written to it unasked",
            ));
        }
        codec::write_get(head, &mut self.buffer);
        self.stream.write_all(&self.buffer).await?;
        self.stream.flush().await?;
        self.buffer.clear();
        loop {
            poll_fn(|cx| self.poll_more(cx)).await?;
            if let Some(ReplyHead { head, body, keeps_alive }) = codec::read_head(&mut self.buffer)? {
                (self.body, self.keeps_alive) = (body, keeps_alive);
                return Ok(head);
            }
        }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Frame<Bytes>>>> {
        loop {
            match self.body.read(&mut self.buffer)? {
                None if !self.has_reply_ended() => ready!(self.poll_more(cx))?,
                frame => return Poll::Ready(Ok(frame)),
            }
        }
    }

    pub fn has_reply_ended(&self) -> bool {
        self.body == BodyDecoder::End
    }

    /// Makes the connection ready for another request, if it can take one.
    pub fn reuse(mut self: Box<Self>) -> Option<Box<Self>> {
        let is_reusable = self.keeps_alive && self.has_reply_ended() && self.buffer.is_empty();
        if std::mem::replace(&mut self.read_bytes, MIN_READ_BYTES) > MIN_READ_BYTES {
            self.buffer = BytesMut::new();
        }
        is_reusable.then_some(self)
    }

    /// Adds at least a byte to the buffer.
    fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.buffer.len() > MAX_UNPARSED_BYTES {
            return Poll::Ready(Err(UnreadableReply("too long a head, chunk size or trailer").into()));
        }
        self.buffer.reserve(self.read_bytes);
        let length = ready!(poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.buffer))?;
        if length >= self.read_bytes {
            self.read_bytes = MAX_READ_BYTES.min(2 * self.read_bytes);
        }
        Poll::Ready(if length == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) })
    }
}

impl From<UnreadableReply> for io::Error {
    fn from(unreadable: UnreadableReply) -> Self {
        Self::new(io::ErrorKind::InvalidData, unreadable)
    }
}

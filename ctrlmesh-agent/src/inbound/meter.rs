//! Tells the limiter how much of an unfinished head a connection has read. hyper holds those bytes, and does not say.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::limiter::ConnectionPermit;

const PREFACE_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 9;
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_HEADERS: u8 = 0x4;

/// A connection's decrypted stream, whose unfinished heads are measured.
pub struct HeadLimitedStream<T> {
    io: T,
    permit: Arc<ConnectionPermit>,
    /// `None` for HTTP/1.1, where all that comes between two requests is a head.
    frames: Option<Http2FramePosition>,
}

impl<T> HeadLimitedStream<T> {
    pub fn new(io: T, permit: Arc<ConnectionPermit>, speaks_http2: bool) -> Self {
        Self { io, permit, frames: speaks_http2.then(Http2FramePosition::new) }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for HeadLimitedStream<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { io, permit, frames } = &mut *self;
        if !permit.may_read() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let earlier = buf.filled().len();
        ready!(Pin::new(io).poll_read(cx, buf))?;
        let read = &buf.filled()[earlier..];
        match frames {
            Some(frames) => permit.set_head(frames.follow(read, permit.head())),
            None if permit.is_idle() => permit.set_head(permit.head() + read.len()),
            None => {}
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for HeadLimitedStream<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

/// Where an HTTP/2 client is among its frames.
struct Http2FramePosition {
    header: [u8; FRAME_HEADER_BYTES],
    /// How much of `header` has come. Once all has, `payload` is what remains of the frame.
    filled: usize,
    payload: usize,
}

impl Http2FramePosition {
    /// The preface is skipped as if it were a DATA frame's payload.
    fn new() -> Self {
        Self { header: [0; FRAME_HEADER_BYTES], filled: FRAME_HEADER_BYTES, payload: PREFACE_BYTES }
    }

    /// Moves past `bytes`. Takes the size of the unfinished header block before them, and gives that after.
    fn follow(&mut self, mut bytes: &[u8], mut block: usize) -> usize {
        while !bytes.is_empty() {
            if self.filled < FRAME_HEADER_BYTES {
                let (part, rest) = bytes.split_at(bytes.len().min(FRAME_HEADER_BYTES - self.filled));
                self.header[self.filled..][..part.len()].copy_from_slice(part);
                (self.filled, bytes) = (self.filled + part.len(), rest);
                if self.filled < FRAME_HEADER_BYTES {
                    break;
                }
                let [high, middle, low, ..] = self.header;
                self.payload = u32::from_be_bytes([0, high, middle, low]) as usize;
            }
            let length = bytes.len().min(self.payload);
            (self.payload, bytes) = (self.payload - length, &bytes[length..]);
            if let [_, _, _, HEADERS | CONTINUATION, flags, ..] = self.header {
                block = if self.payload == 0 && flags & END_HEADERS != 0 { 0 } else { block + length };
            }
            if self.payload == 0 {
                self.filled = 0;
            }
        }
        block
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, length: usize) -> Vec<u8> {
        [&(length as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], &vec![HEADERS; length]].concat()
    }

    #[test]
    fn only_an_unfinished_header_block_counts_however_the_bytes_arrive() {
        let steps = [
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), 0),
            (frame(HEADERS, END_HEADERS, 300), 0),
            (frame(0, 0, 70_000), 0),
            (frame(HEADERS, 0, 500), 500),
            (frame(CONTINUATION, 0, 20), 520),
            (frame(CONTINUATION, END_HEADERS, 0), 0),
            (frame(HEADERS, END_HEADERS, 300)[..109].to_vec(), 100),
        ];
        for size in [1, 4, 9, 10, 1000, usize::MAX] {
            for count in 1..=steps.len() {
                let bytes: Vec<u8> = steps[..count].iter().flat_map(|(bytes, _)| bytes).copied().collect();
                let mut frames = Http2FramePosition::new();
                let block = bytes.chunks(size).fold(0, |block, chunk| frames.follow(chunk, block));
                assert_eq!(block, steps[count - 1].1, "step {count} in pieces of {size}");
            }
        }
    }
}

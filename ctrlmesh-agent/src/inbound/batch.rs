//! Sends together all that an HTTP/2 connection writes in one turn.
//!
//! h2 flushes after every DATA frame, which would cost a system call, and two TLS records, for each 16 KiB.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// With this much waiting, a write first waits for the peer.
pub const BATCH_BYTES: usize = 96 << 10;
/// A buffer up to this size is kept between turns.
const KEPT_BYTES: usize = 4 << 10;

/// A stream whose flushes take effect only under [`BatchedStream::drive`]. Clones are the same stream.
pub struct BatchedStream<S>(Arc<Mutex<BatchState<S>>>);

struct BatchState<S> {
    stream: S,
    waiting: BytesMut,
    is_large: bool,
    needs_flush: bool,
}

impl<S> Clone for BatchedStream<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncWrite + Unpin> BatchedStream<S> {
    pub fn new(stream: S) -> Self {
        Self(Arc::new(Mutex::new(BatchState {
            stream,
            waiting: BytesMut::new(),
            is_large: false,
            needs_flush: false,
        })))
    }

    /// Runs `connection`, which writes to a clone of this stream, and flushes each time that it yields.
    pub async fn drive<T>(self, connection: impl Future<Output = T>) -> io::Result<T> {
        let mut connection = pin!(connection);
        poll_fn(|cx| {
            let polled = connection.as_mut().poll(cx);
            match (polled, self.lock().poll_flush(cx)) {
                // It has shut the stream down, or has given up on it.
                (Poll::Ready(output), _) => Poll::Ready(Ok(output)),
                (_, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
                _ => Poll::Pending,
            }
        })
        .await
    }
}

impl<S> BatchedStream<S> {
    fn lock(&self) -> MutexGuard<'_, BatchState<S>> {
        self.0.lock()
    }
}

impl<S: AsyncWrite + Unpin> BatchState<S> {
    fn poll_write(&mut self, cx: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        if self.waiting.len() >= BATCH_BYTES {
            ready!(self.poll_send(cx))?;
        }
        let offered: usize = slices.iter().map(|slice| slice.len()).sum();
        if self.waiting.len() + offered > KEPT_BYTES {
            // All at once, so that growing copies nothing twice.
            self.waiting.reserve(BATCH_BYTES - self.waiting.len());
            self.is_large = true;
        }
        let before = self.waiting.len();
        for slice in slices {
            self.waiting.extend_from_slice(&slice[..slice.len().min(BATCH_BYTES - self.waiting.len())]);
        }
        self.needs_flush = true;
        Poll::Ready(Ok(self.waiting.len() - before))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.waiting.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.waiting))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                length => self.waiting.advance(length),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.needs_flush {
            ready!(self.poll_send(cx))?;
            if std::mem::take(&mut self.is_large) {
                self.waiting = BytesMut::new();
            }
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for BatchedStream<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.lock().stream).poll_read(cx, out)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for BatchedStream<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.lock().poll_write(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.lock().poll_write(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut inner = self.lock();
        ready!(inner.poll_flush(cx))?;
        Pin::new(&mut inner.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn what_was_written_goes_out_when_the_writer_waits() -> io::Result<()> {
        let (mut peer, stream) = duplex(1 << 20);
        let batch = BatchedStream::new(stream);
        let mut ours = batch.clone();
        let mut reply = [0; 4];
        let ask = async {
            ours.write_all(b"ping").await?;
            ours.read_exact(&mut reply).await
        };
        let answer = async {
            peer.read_exact(&mut [0; 4]).await?;
            peer.write_all(b"pong").await
        };
        tokio::try_join!(batch.drive(ask), answer)?.0?;
        assert_eq!(&reply, b"pong");
        Ok(())
    }

    #[tokio::test]
    async fn a_slow_peer_holds_the_writer_back_and_loses_nothing() -> io::Result<()> {
        let (mut peer, stream) = duplex(1000);
        let batch = BatchedStream::new(stream);
        let (mut ours, sent) = (batch.clone(), (0..1 << 20).map(|it| (it % 251) as u8).collect::<Vec<_>>());
        let mut write = pin!(batch.clone().drive(async {
            ours.write_all(&sent).await?;
            ours.shutdown().await
        }));
        assert!(write.as_mut().now_or_never().is_none());
        assert!(batch.lock().waiting.len() <= BATCH_BYTES);

        let mut received = Vec::new();
        tokio::try_join!(write, peer.read_to_end(&mut received))?.0?;
        assert!(received == sent);
        Ok(())
    }
}

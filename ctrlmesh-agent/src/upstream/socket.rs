//! The socket under a connection to the apiserver, which takes in a long reply with few wake-ups and system calls.
//!
//! The apiserver writes a list one object at a time, and rustls reads 4 KiB at a time. So this reads ahead. And well
//! into a long reply, it has the kernel wake it only for a large piece, as a network card moderates its interrupts.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use nix::libc;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::SetUsize;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::io::poll_read_buf;

const PIECE_BYTES: usize = 96 << 10;
/// A read of at least this suggests that the next will be large too.
const BUSY_BYTES: usize = 2 << 10;
/// A reply is long once this much has come since the last request.
const LONG_BYTES: usize = 256 << 10;
/// A reply is flowing while this much comes between two pauses.
const FLOWING_BYTES: usize = 32 << 10;
/// What must have arrived to end the wait for more of a long, flowing reply.
const WAKE_BYTES: usize = 64 << 10;
/// The most that this can delay the end of such a reply. A new request ends the wait at once.
const PAUSE: Duration = Duration::from_millis(2);
/// A smaller write is an acknowledgement, and no request.
const REQUEST_BYTES: usize = 64;

#[derive(Clone, Copy)]
struct ReceiveLowWater;
nix::setsockopt_impl!(ReceiveLowWater, libc::SOL_SOCKET, libc::SO_RCVLOWAT, usize, SetUsize);

/// A TCP stream that reads ahead. It holds no buffer while it waits.
pub struct ReadAheadSocket {
    stream: TcpStream,
    ahead: BytesMut,
    is_busy: bool,
    since_request: usize,
    since_pause: usize,
    /// Runs while the kernel holds back anything under [`WAKE_BYTES`].
    pause: Option<Pin<Box<Sleep>>>,
    silence: Option<SilenceTimer>,
}

/// Notices a whole period without traffic, at no cost for each read.
struct SilenceTimer {
    period: Duration,
    end: Pin<Box<Sleep>>,
    is_broken: bool,
}

impl SilenceTimer {
    fn has_lasted(&mut self, cx: &mut Context<'_>) -> bool {
        while self.end.as_mut().poll(cx).is_ready() {
            if !std::mem::take(&mut self.is_broken) {
                return true;
            }
            self.end.as_mut().reset(Instant::now() + self.period);
        }
        false
    }
}

impl ReadAheadSocket {
    /// With `silence_timeout`, a read fails once nothing has passed either way for between one and two times as long.
    pub fn new(stream: TcpStream, silence_timeout: Option<Duration>) -> Self {
        let silence = silence_timeout.map(|period| SilenceTimer {
            period,
            end: Box::pin(sleep(period)),
            is_broken: false,
        });
        Self {
            stream,
            ahead: BytesMut::new(),
            is_busy: false,
            since_request: 0,
            since_pause: 0,
            pause: None,
            silence,
        }
    }

    fn note_traffic(&mut self) {
        self.silence.iter_mut().for_each(|silence| silence.is_broken = true);
    }

    fn note_read(&mut self, length: usize) {
        self.note_traffic();
        self.is_busy = length >= BUSY_BYTES;
        self.since_request = self.since_request.saturating_add(length);
        self.since_pause = self.since_pause.saturating_add(length);
        if let Some(pause) = &mut self.pause {
            pause.as_mut().reset(Instant::now() + PAUSE);
        }
    }

    fn note_write(&mut self, length: usize) -> io::Result<usize> {
        self.note_traffic();
        if length >= REQUEST_BYTES {
            self.since_request = 0;
            self.wake_for_anything()?;
        }
        Ok(length)
    }

    /// Prepares to wait for more data. It is ready only with an error.
    fn poll_wait(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.ahead = BytesMut::new();
        if self.pause.is_none()
            && self.since_request >= LONG_BYTES
            && self.since_pause >= FLOWING_BYTES
            && setsockopt(&self.stream, ReceiveLowWater, &WAKE_BYTES).is_ok()
        {
            self.pause = Some(Box::pin(sleep(PAUSE)));
        }
        if self.pause.as_mut().is_some_and(|pause| pause.as_mut().poll(cx).is_ready()) {
            self.since_pause = 0;
            self.wake_for_anything()?;
        }
        if self.silence.as_mut().is_some_and(|silence| silence.has_lasted(cx)) {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        Poll::Pending
    }

    /// Lowers the socket's low-water mark. If any data is there already, the kernel reports it at once.
    fn wake_for_anything(&mut self) -> io::Result<()> {
        if self.pause.take().is_some() {
            setsockopt(&self.stream, ReceiveLowWater, &1)?;
        }
        Ok(())
    }
}

impl AsyncRead for ReadAheadSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.ahead.is_empty() {
            if this.stream.poll_read_ready(cx)?.is_pending() {
                return this.poll_wait(cx);
            }
            let (stream, before) = (Pin::new(&mut this.stream), out.filled().len());
            let read = if this.is_busy {
                this.ahead.reserve(PIECE_BYTES);
                poll_read_buf(stream, cx, &mut this.ahead)?
            } else {
                stream.poll_read(cx, out)?.map(|()| out.filled().len() - before)
            };
            let Poll::Ready(length) = read else { return this.poll_wait(cx) };
            this.note_read(length);
        }
        let length = this.ahead.len().min(out.remaining());
        out.put_slice(&this.ahead[..length]);
        this.ahead.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAheadSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, slices))?;
        Poll::Ready(self.note_write(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    async fn pair(silence_timeout: Option<Duration>) -> io::Result<(TcpStream, ReadAheadSocket)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let ours = TcpStream::connect(listener.local_addr()?).await?;
        let (peer, _) = listener.accept().await?;
        peer.set_nodelay(true)?;
        Ok((peer, ReadAheadSocket::new(ours, silence_timeout)))
    }

    /// Reads as rustls does, until nothing is left.
    async fn pass(peer: &mut TcpStream, socket: &mut ReadAheadSocket, sent: &[u8]) -> io::Result<()> {
        let mut received = vec![0; sent.len()];
        let read = async {
            for piece in received.chunks_mut(4096) {
                socket.read_exact(piece).await?;
            }
            Ok(())
        };
        tokio::time::timeout(Duration::from_secs(60), async { tokio::try_join!(peer.write_all(sent), read) })
            .await??;
        assert!(received == sent);
        assert!(socket.read(&mut [0; 4096]).now_or_never().is_none());
        Ok(())
    }

    #[tokio::test]
    async fn every_byte_arrives_however_short_the_tail_and_no_buffer_is_kept() -> io::Result<()> {
        let ((mut peer, mut socket), mut dice) = (pair(None).await?, fastrand::Rng::with_seed(7));
        let mut moderated = 0;
        for _ in 0..100 {
            let size = 1 << dice.u8(0..19);
            let mut sent = vec![0; dice.usize(1..=size)];
            dice.fill(&mut sent);
            pass(&mut peer, &mut socket, &sent).await?;
            assert_eq!(socket.ahead.capacity(), 0);
            moderated += usize::from(socket.pause.is_some());
        }
        assert!(moderated > 0);
        Ok(())
    }

    #[tokio::test]
    async fn a_request_ends_the_wait_for_a_large_piece() -> io::Result<()> {
        let (mut peer, mut socket) = pair(None).await?;
        while socket.pause.is_none() {
            pass(&mut peer, &mut socket, &[0; LONG_BYTES]).await?;
        }
        socket.write_all(&[0; REQUEST_BYTES - 1]).await?;
        assert!(socket.pause.is_some());
        socket.write_all(&[0; REQUEST_BYTES]).await?;
        assert!(socket.pause.is_none());
        Ok(())
    }

    #[tokio::test]
    async fn a_peer_that_acknowledges_and_never_answers_is_given_up_on() -> io::Result<()> {
        let silence_timeout = Duration::from_millis(50);
        let (_peer, mut socket) = pair(Some(silence_timeout)).await?;
        let asked = Instant::now();
        socket.write_all(b"GET").await?;
        assert_eq!(socket.read(&mut [0]).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!(asked.elapsed() >= silence_timeout);
        Ok(())
    }
}

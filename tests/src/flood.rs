//! Clients that connect, and never finish a request.

use std::process;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::process::Command;

use crate::{Client, Protocol, RunCommand, eventually};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// The point at which a client stops sending.
#[derive(Clone, Copy, Debug)]
pub enum StallPoint {
    /// Before its first byte.
    Silent,
    /// Inside its TLS hello.
    InHandshake,
    /// After the TLS handshake.
    AfterHandshake(Protocol),
    /// After about so many bytes of its request's headers.
    InHeaders(Protocol, usize),
}

trait ByteStream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> ByteStream for T {}

/// A connection that has stalled. Dropping it hangs up.
pub struct StalledConnection(Box<dyn ByteStream>);

impl StallPoint {
    /// Every stall point, with small headers.
    pub const ALL: [Self; 6] = [
        Self::Silent,
        Self::InHandshake,
        Self::AfterHandshake(Protocol::Http1),
        Self::AfterHandshake(Protocol::Http2),
        Self::InHeaders(Protocol::Http1, 100),
        Self::InHeaders(Protocol::Http2, 100),
    ];

    /// Connects as `client` would, and gets that far unless the server hangs up first.
    pub async fn connect(self, client: &Client) -> Result<StalledConnection> {
        self.send(client, &self.bytes()).await
    }

    /// Makes `count` stalled connections, a few at a time. One that a slow machine keeps past a deadline is made again.
    pub async fn flood(self, client: &Client, count: usize) -> Result<Vec<StalledConnection>> {
        let bytes = self.bytes();
        let connect = |_| eventually("a client connects", || self.send(client, &bytes));
        stream::iter(0..count).map(connect).buffered(8).try_collect().await
    }

    async fn send(self, client: &Client, bytes: &[u8]) -> Result<StalledConnection> {
        let mut socket: Box<dyn ByteStream> = match self {
            Self::Silent | Self::InHandshake => Box::new(client.dial().await?),
            Self::AfterHandshake(it) | Self::InHeaders(it, _) => Box::new(client.protocol(it).tls().await?),
        };
        let _ = socket.write_all(bytes).await.and(socket.flush().await);
        Ok(StalledConnection(socket))
    }

    /// The bytes that a client sends before it stalls here.
    pub fn bytes(self) -> Vec<u8> {
        match self {
            Self::Silent | Self::AfterHandshake(_) => Vec::new(),
            Self::InHandshake => b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03".to_vec(),
            Self::InHeaders(Protocol::Http1, size) => [b"GET / HTTP/1.1\r\nX: ", &*vec![b'x'; size]].concat(),
            Self::InHeaders(Protocol::Http2, size) => {
                // `GET https:///`, then literal fields named `x` of 120 bytes each.
                let field = [b"\0\x01x\x74", &[b'x'; 0x74][..]].concat();
                let block = [b"\x82\x87\x84".to_vec(), field.repeat(size.div_ceil(field.len()))].concat();
                let frames = block.chunks(16 << 10).enumerate().flat_map(|(number, payload)| {
                    let (length, kind) =
                        ((payload.len() as u16).to_be_bytes(), if number == 0 { 1 } else { 9 });
                    [&[0, length[0], length[1], kind, 0, 0, 0, 0, 1], payload].concat()
                });
                HTTP2_PREFACE.iter().copied().chain(frames).collect()
            }
        }
    }
}

impl StalledConnection {
    /// Resolves when the server has hung up.
    pub async fn closed(&mut self) {
        while self.0.read(&mut [0; 256]).await.is_ok_and(|length| length > 0) {}
    }
}

/// Lets the test process open as many files as it may. Shells often start at 1024.
pub async fn raise_descriptor_limit() -> Result<()> {
    let pid = format!("--pid={}", process::id());
    let hard =
        Command::new("prlimit").args([&pid, "--nofile", "--output=HARD", "--noheadings"]).run().await?;
    let raised = Command::new("prlimit").args([pid, format!("--nofile={}:", hard.trim())]).run().await;
    raised.map(drop).context("cannot raise the limit on open files")
}

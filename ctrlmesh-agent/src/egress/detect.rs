//! Detects a connection's protocol from its first bytes, without consuming them.

use std::net::SocketAddr;
use std::time::Duration;

use ctrlmesh_policy::egress::SniffedProtocol;
use ctrlmesh_wire::host::host_name;
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::upstream;

/// After this much silence, it may be the server that speaks first.
const SHORT_SILENCE: Duration = Duration::from_millis(100);
/// If the rules would refuse such a protocol, a client that is only slow has this long.
const LONG_SILENCE: Duration = Duration::from_secs(3);
/// How long a client has to complete the first message that it has begun.
const REST: Duration = Duration::from_secs(1);
/// Bytes that have been peeked at keep the socket readable, so more of them can only be polled for. That is seldom needed.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// What a connection's first bytes have shown.
pub struct DetectedProtocol {
    pub opening: SniffedProtocol,
    /// The server name in a ClientHello.
    pub name: Option<String>,
    /// False if a ClientHello offers only other protocols.
    pub may_be_http: bool,
    /// The connection to the server, if that has spoken first.
    pub server: Option<TcpStream>,
}

impl DetectedProtocol {
    fn of(opening: SniffedProtocol) -> Self {
        Self { opening, name: None, may_be_http: true, server: None }
    }
}

/// `None` if the client hangs up first. `is_open` says whether an unknown protocol may go to `dialled`.
pub async fn detect_protocol(
    client: &TcpStream,
    dialled: SocketAddr,
    is_open: impl Future<Output = bool>,
) -> Option<DetectedProtocol> {
    let speaks = async |stream: &TcpStream| drop(stream.peek(&mut [0]).await);
    if timeout(SHORT_SILENCE, speaks(client)).await.is_err() {
        // A slow client must not pass for another protocol, so whoever speaks first decides.
        let server = async {
            if !is_open.await {
                sleep(LONG_SILENCE).await;
                return None;
            }
            let server = timeout(upstream::TIMEOUT, upstream::connect(dialled)).await.ok()?.ok()?;
            speaks(&server).await;
            Some(server)
        };
        tokio::select! {
            biased;
            () = speaks(client) => {}
            server = server => return Some(DetectedProtocol { server, ..DetectedProtocol::of(SniffedProtocol::Other) }),
        }
    }
    let (mut bytes, give_up) = (vec![0; SniffedProtocol::MAX_BYTES], Instant::now() + REST);
    loop {
        let length = client.peek(&mut bytes).await.ok().filter(|length| *length > 0)?;
        match read(&bytes[..length]) {
            Some(detected) => return Some(detected),
            None if Instant::now() >= give_up => return Some(DetectedProtocol::of(SniffedProtocol::Other)),
            None => sleep(POLL_INTERVAL).await,
        }
    }
}

/// `None` while more bytes could change the answer.
fn read(mut bytes: &[u8]) -> Option<DetectedProtocol> {
    let opening = SniffedProtocol::of(bytes)?;
    if opening != SniffedProtocol::Tls {
        return Some(DetectedProtocol::of(opening));
    }
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut bytes).is_ok_and(|length| length > 0) {
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(accepted)) => {
                let hello = accepted.client_hello();
                return Some(DetectedProtocol {
                    name: hello.server_name().and_then(host_name),
                    may_be_http: hello
                        .alpn()
                        .is_none_or(|mut all| all.any(|it| it == b"h2" || it.starts_with(b"http/1"))),
                    ..DetectedProtocol::of(opening)
                });
            }
            // A ClientHello that rustls cannot read gives no name, so the connection is matched by its address.
            Err(_) => return Some(DetectedProtocol::of(opening)),
        }
    }
    None
}

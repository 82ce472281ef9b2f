//! Tells a connection's protocol from the first bytes that its client sends.

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const TLS_HANDSHAKE: [u8; 2] = [22, 3];
/// The longest registered method has 17 letters.
const MAX_METHOD: usize = 24;

/// The protocol that a client's first bytes show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SniffedProtocol {
    /// TLS.
    Tls,
    /// HTTP/1.0 or 1.1, to the server itself. A request to a proxy is [`Self::Other`].
    Http1,
    /// HTTP/2 in clear.
    Http2,
    /// Something else.
    Other,
}

impl SniffedProtocol {
    /// How many bytes are enough to tell, and hold any usual ClientHello.
    pub const MAX_BYTES: usize = 32 << 10;

    /// The protocol of a connection that begins with `bytes`. `None` while more bytes could change the answer.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        for (start, protocol) in [(&TLS_HANDSHAKE[..], Self::Tls), (HTTP2_PREFACE, Self::Http2)] {
            if bytes.starts_with(start) {
                return Some(protocol);
            }
            if start.starts_with(bytes) {
                return None;
            }
        }
        let method = bytes.iter().take_while(|byte| byte.is_ascii_uppercase() || **byte == b'-').count();
        let target = match bytes.get(method..) {
            _ if !(1..=MAX_METHOD).contains(&method) => return Some(Self::Other),
            Some([] | [b' ']) => return None,
            Some([b' ', b'/' | b'*', target @ ..]) => target,
            _ => return Some(Self::Other),
        };
        let Some(line) = memchr::memchr(b'\n', target).and_then(|end| target.get(..end)) else {
            return (bytes.len() >= Self::MAX_BYTES).then_some(Self::Http1);
        };
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        Some(if line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0") {
            Self::Http1
        } else {
            Self::Other
        })
    }
}

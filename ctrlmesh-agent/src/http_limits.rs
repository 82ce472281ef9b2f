//! The limits on HTTP that the operator's side and the server's side must agree on.

/// The apiserver's limit of 1 MiB, with the slack that Go's server adds.
pub const MAX_HEADER_BYTES: u32 = (1 << 20) + 4096;
/// How many headers an HTTP/1.1 message may have. The parser reserves room for all, so it cannot be unlimited.
pub const MAX_HEADERS: usize = 16_384;
/// How much of a reply an HTTP/2 stream from a server can hold that its caller has not read.
pub const STREAM_WINDOW: u32 = 256 << 10;

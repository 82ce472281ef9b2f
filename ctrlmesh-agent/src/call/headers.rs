//! Reads and strips the headers of requests and replies.

use ctrlmesh_wire::encoding::Encoding;
use http::header::{self, HeaderName};
use http::{HeaderMap, Response};

/// A header's first value. One that is not text reads as text that matches nothing, and not as absent.
pub fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| std::str::from_utf8(value.as_bytes()).unwrap_or("?"))
}

/// Removes the headers that describe one connection. HTTP/2 forbids them.
pub fn strip_hop_by_hop(headers: &mut HeaderMap, is_upgrade: bool) {
    const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
    const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");
    for name in [header::TRANSFER_ENCODING, KEEP_ALIVE, PROXY_CONNECTION] {
        headers.remove(name);
    }
    if headers.get_all(header::TE).iter().any(|value| value != "trailers") {
        headers.remove(header::TE);
    }
    // What `Connection` lists stays: the apiserver would have read it, and a stage may have relied on it.
    if !is_upgrade {
        headers.remove(header::CONNECTION);
        headers.remove(header::UPGRADE);
    }
}

pub(super) fn listed_in_connection(headers: &HeaderMap) -> impl Iterator<Item = HeaderName> {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    lists.flat_map(|list| list.split(',')).filter_map(|name| name.trim().parse().ok())
}

/// The encoding that a reply's Content-Type names.
pub fn reply_encoding<B>(reply: &Response<B>) -> Option<Encoding> {
    header_text(reply.headers(), header::CONTENT_TYPE).and_then(Encoding::of_content_type)
}

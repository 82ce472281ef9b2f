//! Sends a list or watch, and passes its reply through the streaming filter.

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::filter::{FilterCallback, ReplyFilter, ReplyKind, negotiate};
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::{HeaderValue, StatusCode, header};

use super::coalesce::CoalescedBody;
use super::filtered_body::{FilteredBody, unfilterable};
use super::{RelayContext, spool, watch};
use crate::body::ResponseBody;
use crate::call::{Call, CallResult, header_text};

/// Sends a list or watch. The caller gets the objects that are kept by the callback, which is made once
/// the apiserver has accepted the request.
pub async fn send(
    relay: &RelayContext<'_>,
    call: &mut Call,
    request: &RequestInfo,
    callback: impl FnOnce() -> FilterCallback,
) -> CallResult {
    let accept = call.header(header::ACCEPT).map(str::to_owned);
    let negotiated = call.edit_query(|query| negotiate(accept.as_deref(), query))?;
    let narrowed = HeaderValue::try_from(&negotiated.accept);
    let headers = call.head.headers_mut();
    headers
        .insert(header::ACCEPT, narrowed.map_err(|_| Refusal::BadRequest("Accept is malformed".to_owned()))?);
    headers.remove(header::ACCEPT_ENCODING);
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);

    let mut reply = call.send().await?;
    let shape = match (reply.status(), request.verb) {
        (StatusCode::SWITCHING_PROTOCOLS, _) => ReplyKind::WebSocket,
        (status, _) if !status.is_success() => return Ok(reply),
        (_, Verb::Watch) => ReplyKind::Watch,
        _ => ReplyKind::List,
    };
    reply.headers_mut().remove(header::CONTENT_LENGTH);
    if call.is_head() {
        return Ok(reply);
    }
    if header_text(reply.headers(), header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        return Err(Refusal::Unfilterable("it is compressed, which was not asked for".to_owned()));
    }
    let content_type = header_text(reply.headers(), header::CONTENT_TYPE);
    let filter = ReplyFilter::new(shape, content_type, &negotiated, callback()).map_err(unfilterable)?;
    match shape {
        ReplyKind::Watch | ReplyKind::WebSocket => watch::pass_on(relay, call, request, reply, Some(filter)),
        ReplyKind::List if filter.must_buffer_output() => Box::pin(spool::hold(relay, reply, filter)).await,
        ReplyKind::List => Ok(reply.map(|source| {
            ResponseBody::new(CoalescedBody::new(ResponseBody::new(FilteredBody::new(source, filter))))
        })),
    }
}

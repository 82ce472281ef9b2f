//! Sends a call on, and hands back the reply as it comes.

use ctrlmesh_wire::filter::FilterAction;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::StatusCode;

use super::{RelayContext, coalesce, filter, tunnel, watch};
use crate::call::{Call, CallResult};
use crate::drain::Drain;

/// Sends a request for a resource, whose reply needs no edit.
pub async fn send_resource(relay: &RelayContext<'_>, call: &mut Call, request: &RequestInfo) -> CallResult {
    if request.verb != Verb::Watch {
        let reply = send(relay.drain, call).await?;
        // The other subresources include logs and proxies, which may stream.
        let is_one_document =
            request.verb != Verb::Proxy && matches!(request.subresource.as_str(), "" | "status" | "scale");
        return Ok(if is_one_document { coalesce::reply(reply).await } else { reply });
    }
    if call.watch_end.is_some() {
        // The filter passes on whole events only, so that the fault's own can follow any of them.
        return Box::pin(filter::send(relay, call, request, || Box::new(|_| FilterAction::Keep))).await;
    }
    let reply = call.send().await?;
    watch::pass_on(relay, call, request, reply, None)
}

/// Sends any request. If the apiserver switches protocols, the two connections are joined.
pub async fn send(drain: &Drain, call: &mut Call) -> CallResult {
    let mut reply = call.send().await?;
    if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
        tunnel::open(drain, call, &mut reply, None)?;
    }
    Ok(reply)
}

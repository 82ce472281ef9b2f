//! Sends a call on, and hands back the reply as it comes.

use bytes::Bytes;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::filter::{FilterError, MAX_OBJECT_BYTES, Verdict};
use ctrlmesh_wire::request::{Query, RequestInfo, Verb, escape};
use http::{Response, StatusCode, Version};
use http_body_util::BodyExt;

use super::call::{Call, strip_hop_by_hop};
use super::{Outcome, filter, gather, tunnel, watch};
use crate::body::Body;
use crate::pod::Pod;

/// Sends a request for a resource, whose reply needs no edit.
pub async fn send_resource(pod: &Pod, call: &mut Call, request: &RequestInfo) -> Outcome {
    if request.verb != Verb::Watch {
        let reply = send(pod, call).await?;
        // The other subresources include logs and proxies, which may stream.
        let is_one_document =
            request.verb != Verb::Proxy && matches!(request.subresource.as_str(), "" | "status" | "scale");
        return Ok(if is_one_document { gather::reply(reply).await } else { reply });
    }
    if call.watch_end.is_some() {
        // The filter passes on whole events only, so that the fault's own can follow any of them.
        return Box::pin(filter::send(pod, call, request, || Box::new(|_| Verdict::Keep))).await;
    }
    let reply = exchange(pod, call).await?;
    watch::relay(pod, call, request, reply, None)
}

/// Sends any request. If the apiserver switches protocols, the two connections are joined.
pub async fn send(pod: &Pod, call: &mut Call) -> Outcome {
    let mut reply = exchange(pod, call).await?;
    if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
        tunnel::open(pod, call, &mut reply, None)?;
    }
    Ok(reply)
}

/// Sends a request, and leaves a switch of protocols to the caller.
pub async fn exchange(pod: &Pod, call: &mut Call) -> Outcome {
    call.read_short_body().await?;
    let (outer, Call { head, payload, route, is_plain_read, .. }) = (call.outer_head()?.map(Box::new), call);
    let (head, upstream) =
        (outer.as_deref().unwrap_or(head), route.as_ref().map_or(&pod.upstream, |it| &it.upstream));
    let read = if *is_plain_read { upstream.read(head).await } else { None };
    let mut reply = match read {
        Some(reply) => reply,
        None => upstream.send(head, payload).await?,
    };
    if reply.version() != Version::HTTP_2 {
        let is_upgrade = reply.status() == StatusCode::SWITCHING_PROTOCOLS;
        strip_hop_by_hop(reply.headers_mut(), is_upgrade);
    }
    *reply.version_mut() = Version::HTTP_11;
    Ok(reply)
}

/// Gets `path` as JSON, as the caller of `call`.
pub async fn ask(pod: &Pod, call: &Call, path: &str) -> Result<Response<Bytes>, Refusal> {
    whole(exchange(pod, &mut call.aside(path, &Query::default(), "application/json")?).await?).await
}

/// Gets the object that `write` is about, in the form in which a dry run of that write returns it.
pub async fn get_object(pod: &Pod, call: &Call, write: &RequestInfo) -> Result<Response<Bytes>, Refusal> {
    let scale = if write.subresource == "scale" { "/scale" } else { "" };
    ask(pod, call, &format!("{}/{}{scale}", write.collection_path(), escape(&write.name))).await
}

/// Reads all of a reply that holds one object.
pub async fn whole(reply: Response<Body>) -> Result<Response<Bytes>, Refusal> {
    let (head, mut body) = reply.into_parts();
    let mut content = Vec::new();
    while let Some(frame) = body.frame().await {
        content.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if content.len() > MAX_OBJECT_BYTES {
            return Err(Refusal::Unfilterable(FilterError::TooLarge.to_string()));
        }
    }
    Ok(Response::from_parts(head, content.into()))
}

//! Shows a kopf operator only the peers that it must give way to.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use ctrlmesh_policy::lock::peering::{hide_peers, mark_records};
use ctrlmesh_policy::lock::{ElectionScope, LeaderLocks, MatchedLock};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::filter::FilterAction;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use futures_util::StreamExt;
use http::header;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use crate::body::{self, ResponseBody};
use crate::call::{Call, CallResult, read_whole, reply_encoding};
use crate::leadership::SharedLeadership;
use crate::pipeline::relay::{RelayContext, filter};

pub async fn send(
    leadership: &SharedLeadership,
    relay: &RelayContext<'_>,
    call: &mut Call,
    request: &RequestInfo,
    own: &MatchedLock,
    locks: Arc<LeaderLocks>,
) -> CallResult {
    call.head.headers_mut().remove(header::ACCEPT_ENCODING);
    if let (Verb::Patch, ElectionScope::Shard(shard)) = (request.verb, &own.election)
        && let Some(marked) = mark_records(&call.body().await?, shard)
    {
        call.set_body(marked);
    }
    let mut reply = match request.verb {
        // The filter passes on whole events only, so each piece of its output can be parsed.
        Verb::Watch => filter::send(relay, call, request, || Box::new(|_| FilterAction::Keep)).await?,
        _ => call.send().await?,
    };
    if !own.lock.name.is_empty() {
        leadership.lock().observe(&own.lock, request, reply.status().as_u16(), Instant::now());
    }
    // kopf speaks only JSON.
    if !reply.status().is_success() || call.is_head() || reply_encoding(&reply) != Some(Encoding::Json) {
        return Ok(reply);
    }
    reply.headers_mut().remove(header::CONTENT_LENGTH);
    let (asked, election) = (request.clone(), own.election.clone());
    let hide = move |documents: &[u8]| {
        let shown = hide_peers(documents, &election, |name| locks.find(&asked, name).is_some());
        shown.map(Bytes::from).map_err(|_| Refusal::Unfilterable("a peering object is not JSON".to_owned()))
    };
    if request.verb == Verb::Watch {
        return Ok(reply.map(|events| {
            let pieces = events.into_data_stream().map(move |piece| hide(&piece?).map(Frame::data));
            ResponseBody::new(StreamBody::new(pieces))
        }));
    }
    let reply = read_whole(reply).await?;
    let shown = hide(reply.body())?;
    Ok(reply.map(|_| body::full(shown)))
}

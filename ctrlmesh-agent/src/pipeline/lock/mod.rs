//! The operator's leader locks. [`Call::own_lock`] says whether a call is about one.

mod inspect;
mod peering;
mod rename;
mod unlisted;

use std::sync::Arc;
use std::time::Instant;

use ctrlmesh_policy::lock::peering::is_peering;
use ctrlmesh_policy::lock::{Election, Locks, NamedLock};
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::request::RequestInfo;
use http::{Response, header};

use super::call::{Call, header_text};
use super::{Outcome, forward};
use crate::pod::Pod;

pub use self::inspect::inspect;
pub use self::unlisted::note_unlisted;

/// Sends a call that is about `own`, which is one of `locks`.
pub async fn send(
    pod: &Pod,
    call: &mut Call,
    request: &RequestInfo,
    own: &NamedLock,
    locks: &Arc<Locks>,
) -> Outcome {
    if own.election == Election::Unsharded {
        let reply = forward::send_resource(pod, call, request).await?;
        pod.leadership().observe(&own.lock, request, reply.status().as_u16(), Instant::now());
        Ok(note_unlisted(pod, call, request, reply).await)
    } else if is_peering(&request.resource) {
        Box::pin(peering::send(pod, call, request, own, locks.clone())).await
    } else {
        rename::send(pod, call, request, &own.lock).await
    }
}

fn encoding<B>(reply: &Response<B>) -> Option<Encoding> {
    header_text(reply.headers(), header::CONTENT_TYPE).and_then(Encoding::of_content_type)
}

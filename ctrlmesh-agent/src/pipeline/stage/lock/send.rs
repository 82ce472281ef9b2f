//! Sends a call that is about one of the operator's own locks.

use std::time::Instant;

use ctrlmesh_policy::lock::peering::is_peering;
use ctrlmesh_policy::lock::{ElectionScope, MatchedLock};
use ctrlmesh_wire::request::RequestInfo;

use super::unlisted::note_unlisted;
use super::{peering, rename};
use crate::call::{Call, CallResult};
use crate::leadership::SharedLeadership;
use crate::pipeline::relay::{RelayContext, forward};
use crate::policy::ActivePolicy;

/// Sends a call that is about the lock `own`.
pub async fn send(
    leadership: &SharedLeadership,
    policy: &ActivePolicy,
    relay: &RelayContext<'_>,
    call: &mut Call,
    request: &RequestInfo,
    own: &MatchedLock,
) -> CallResult {
    if own.election == ElectionScope::Unsharded {
        let reply = forward::send_resource(relay, call, request).await?;
        leadership.lock().observe(&own.lock, request, reply.status().as_u16(), Instant::now());
        Ok(note_unlisted(leadership, policy, call, request, reply).await)
    } else if is_peering(&request.resource) {
        Box::pin(peering::send(leadership, relay, call, request, own, policy.locks.clone())).await
    } else {
        rename::send(leadership, relay, call, request, &own.lock).await
    }
}

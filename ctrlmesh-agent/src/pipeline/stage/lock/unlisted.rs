//! Notices the locks that a shard uses although its policy does not list them. All shards compete for those.

use std::time::Instant;

use ctrlmesh_policy::lock::content::{LockContent, may_be_marked};
use ctrlmesh_policy::lock::peering::is_peering;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::Response;

use crate::body::ResponseBody;
use crate::call::{Call, reply_encoding};
use crate::leadership::SharedLeadership;
use crate::pipeline::relay::coalesce;
use crate::policy::ActivePolicy;

/// Takes note of the call if `reply` shows it to be about a lock, and gives the reply back unchanged.
pub async fn note_unlisted(
    leadership: &SharedLeadership,
    policy: &ActivePolicy,
    call: &mut Call,
    request: &RequestInfo,
    reply: Response<ResponseBody>,
) -> Response<ResponseBody> {
    let is_real = reply.status().is_success() && !call.is_forced_dry_run;
    if !is_real || !matches!(request.verb, Verb::Get | Verb::Create | Verb::Update | Verb::Patch) {
        return reply;
    }
    if request.is_lease() || is_peering(&request.resource) {
        // A create has no name in its path. Its first renewal follows within seconds.
        if !request.name.is_empty() {
            leadership.lock().observe_unlisted(request, &request.name, false, Instant::now());
        }
        return reply;
    }
    let Some(encoding) = request.can_hold_lock().then(|| reply_encoding(&reply)).flatten() else {
        return reply;
    };
    let (reply, object) = Box::pin(coalesce::peek(reply)).await;
    let Some(object) = object.filter(|it| may_be_marked(it)) else {
        return reply;
    };
    let content = LockContent::of(encoding, &object, request.namespace == policy.pod.namespace);
    if content.is_lock()
        && let Ok(Some(name)) = ctrlmesh_wire::body::name(encoding, &object)
    {
        leadership.lock().observe_unlisted(
            request,
            &name,
            content == LockContent::LockForLife,
            Instant::now(),
        );
    }
    reply
}

//! Answers a shadow's requests for its leader locks from memory, whatever their names.

use ctrlmesh_policy::lock::content::LockContent;
use ctrlmesh_policy::lock::peering::is_peering;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::Response;
use http::header::CONTENT_TYPE;

use super::context::PlanStage;
use crate::body::{self, ResponseBody};
use crate::call::{Call, CallResult, read_whole, reply_encoding};

/// The reply to the call, if it is about a lock.
pub async fn answer(
    stage: &PlanStage<'_>,
    call: &mut Call,
    request: &RequestInfo,
) -> Result<Option<Response<ResponseBody>>, Refusal> {
    if is_peering(&request.resource) {
        if request.verb == Verb::Patch {
            stage.recorder.lock().locks.note_held(request);
        }
        return Ok(None);
    }
    let is_on_one =
        matches!(request.verb, Verb::Get | Verb::Create | Verb::Update | Verb::Patch | Verb::Delete);
    if !is_on_one || !(request.can_hold_lock() || stage.policy.locks.may_match(request)) {
        return Ok(None);
    }
    let named = call.with_name(request).await?;
    let content = call.body().await?;
    let is_marked = call
        .encoding()
        .is_some_and(|it| LockContent::of(it, &content, is_beside_pod(stage, request)).is_lock());
    let is_named = call.own_lock(request, &stage.policy.locks).await?.is_some();
    // An operator may clean up the Leases of others.
    let is_own_lease = request.is_lease() && request.verb != Verb::Delete;
    if !(is_own_lease || is_named || is_marked || stage.recorder.lock().locks.knows(&named)) {
        return Ok(None);
    }
    from_memory(stage, &named, call.header(CONTENT_TYPE).unwrap_or_default(), &content).map(Some)
}

/// `reply` to the get `request`, unless it shows a lock. That is the real operator's, and the shadow must not wait for it.
pub async fn hide_real_lock(
    stage: &PlanStage<'_>,
    request: &RequestInfo,
    reply: Response<ResponseBody>,
) -> CallResult {
    let encoding = reply_encoding(&reply).filter(|_| request.can_hold_lock() && reply.status().is_success());
    let Some(encoding) = encoding else { return Ok(reply) };
    let reply = read_whole(reply).await?;
    match LockContent::of(encoding, reply.body(), is_beside_pod(stage, request)).is_lock() {
        true => from_memory(stage, request, "", &[]),
        false => Ok(reply.map(body::full)),
    }
}

fn from_memory(
    stage: &PlanStage<'_>,
    request: &RequestInfo,
    content_type: &str,
    content: &[u8],
) -> CallResult {
    let lock = stage.recorder.lock().locks.answer(request, content_type, content)?;
    let reply = Response::builder().status(lock.code).header(CONTENT_TYPE, lock.content_type);
    reply.body(body::full(lock.body)).map_err(|error| Refusal::BadRequest(error.to_string()))
}

fn is_beside_pod(stage: &PlanStage<'_>, request: &RequestInfo) -> bool {
    request.namespace == stage.policy.pod.namespace
}

//! Finds out whether a ConfigMap or Endpoints with a lock's name is the lock, or an object that the operator manages.

use ctrlmesh_policy::lock::content::{LockContent, is_unmarked_lock};
use ctrlmesh_policy::lock::{LockCertainty, LockNames, MatchedLock};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::encoding::Encoding;
use ctrlmesh_wire::request::{RequestInfo, Verb, escape};
use http::StatusCode;

use crate::call::{Call, relayed};
use crate::leadership::SharedLeadership;
use crate::policy::ActivePolicy;

/// Sets [`Call::is_lock_by_content`]. It comes before every stage that treats a lock differently.
pub async fn identify(
    leadership: &SharedLeadership,
    policy: &ActivePolicy,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> Result<(), Refusal> {
    let may_be_ambiguous =
        |it: &&RequestInfo| it.can_hold_lock() && !it.is_lease() && !it.namespace.is_empty();
    let Some(request) = request.filter(may_be_ambiguous) else { return Ok(()) };
    if let Some(named) =
        call.named_lock(request, &policy.locks).await?.filter(|it| it.certainty != LockCertainty::Certain)
    {
        let is_confirmed = leadership.lock().is_confirmed(request, &named.lock.name);
        call.is_lock_by_content =
            is_confirmed || Box::pin(is_lock(leadership, policy, call, request, &named)).await?;
    }
    Ok(())
}

/// Decides by what the call writes, and then by what is stored under the lock's original and new names.
async fn is_lock(
    leadership: &SharedLeadership,
    policy: &ActivePolicy,
    call: &mut Call,
    request: &RequestInfo,
    named: &MatchedLock,
) -> Result<bool, Refusal> {
    let (lock, is_beside_pod) = (&named.lock, request.namespace == policy.pod.namespace);
    let confirms = |content: Option<LockContent>| {
        let is_lock = content.is_some_and(LockContent::is_lock);
        if is_lock {
            leadership.lock().confirm(request, &lock.name);
        }
        is_lock
    };
    if matches!(request.verb, Verb::Create | Verb::Update | Verb::Patch)
        && let Some(encoding) = call.encoding()
        && confirms(Some(LockContent::of(encoding, &call.body().await?, is_beside_pod)))
    {
        return Ok(true);
    }
    let renamed = match lock.is_renamed() {
        true => stored(call, request, &lock.renamed, is_beside_pod).await?,
        false => None,
    };
    if confirms(renamed) {
        return Ok(true);
    }
    let original = stored(call, request, &lock.name, is_beside_pod).await?;
    if confirms(original) {
        return Ok(true);
    }
    let renamed = if lock.is_renamed() { renamed } else { original };
    let is_lock =
        |uses_lease| is_unmarked_lock(named.certainty, uses_lease, renamed.is_some(), original.is_some());
    let uses_lease = leadership.lock().uses_lease();
    Ok(is_lock(uses_lease) && !has_lease(call, request, lock).await?)
}

/// Whether a Lease has either of the lock's names. An operator may write its settings before it starts its election.
async fn has_lease(call: &mut Call, request: &RequestInfo, lock: &LockNames) -> Result<bool, Refusal> {
    let (group, resource) = ("coordination.k8s.io".to_owned(), "leases".to_owned());
    let leases = RequestInfo { group, resource, ..request.clone() };
    Ok(stored(call, &leases, &lock.renamed, false).await?.is_some()
        || stored(call, &leases, &lock.name, false).await?.is_some())
}

/// What is stored under `name`, as far as the caller may know.
async fn stored(
    call: &mut Call,
    request: &RequestInfo,
    name: &str,
    is_beside_pod: bool,
) -> Result<Option<LockContent>, Refusal> {
    let reply = call.get_json(&format!("{}/{}", request.collection_path(), escape(name))).await?;
    match reply.status() {
        StatusCode::OK => Ok(Some(LockContent::of(Encoding::Json, reply.body(), is_beside_pod))),
        StatusCode::NOT_FOUND | StatusCode::FORBIDDEN => Ok(None),
        // A guess could send a lock's write to the wrong object.
        _ => Err(relayed(&reply)),
    }
}

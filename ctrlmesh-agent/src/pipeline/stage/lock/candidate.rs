//! Under coordinated leader election, the apiserver gives a Lease to one of the LeaseCandidates that name it. So a
//! candidate must name its lock as the apiserver knows that.

use ctrlmesh_policy::lock::{LeaderLocks, LockNames};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::body::rename_candidates_lease;
use ctrlmesh_wire::request::RequestInfo;

use crate::call::{Call, unreadable};

/// Points the LeaseCandidate that `request` writes at the pod's own copy of its lock. It is not named back, so a
/// client that sends what it has read sends the new name, which stays.
pub async fn redirect_candidate(
    locks: &LeaderLocks,
    call: &mut Call,
    request: &RequestInfo,
) -> Result<(), Refusal> {
    let Some((encoding, own)) = call.encoding().zip(call.candidates_lock(request, locks).await?) else {
        return Ok(());
    };
    let LockNames { name, renamed } = &own.lock;
    if own.lock.is_renamed()
        && let Some(body) =
            rename_candidates_lease(encoding, &call.body().await?, name, renamed).map_err(unreadable)?
    {
        call.set_body(body);
    }
    Ok(())
}

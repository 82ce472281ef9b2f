//! Keeps the writes of a shadow, and of any pod under `writes: DryRun`, from changing anything.

use std::time::Instant;

use ctrlmesh_policy::breaker::dry_run::is_proxied;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::RequestInfo;

use crate::call::{Call, dry_run};
use crate::leadership::SharedLeadership;
use crate::policy::ActivePolicy;

/// Makes the call a dry run if the pod's writes must be that, unless it is for the shadow's own lock or its
/// candidacy for that.
pub async fn confine(
    leadership: &SharedLeadership,
    policy: &ActivePolicy,
    call: &mut Call,
    request: Option<&RequestInfo>,
    is_write: bool,
) -> Result<(), Refusal> {
    let cause = policy.breaker_rules.dry_run_cause();
    let is_confined = match cause {
        Some(_) => is_write || request.is_some_and(is_proxied),
        None => is_write && leadership.lock().leads_as_shadow(Instant::now()),
    };
    if !is_confined {
        return Ok(());
    }
    // The lock stage decides by the same test, so what is spared here is sure to be renamed there.
    let lock = match request {
        Some(request) if request.is_lease_candidate() => {
            Box::pin(call.candidates_lock(request, &policy.locks)).await?
        }
        Some(request) => call.own_lock(request, &policy.locks).await?,
        None => None,
    };
    match (cause, lock) {
        (Some(_), Some(own)) if own.is_shadows_own() && !policy.is_planning => {
            leadership.lock().mark_as_shadows(&own.lock);
            Ok(())
        }
        (Some(cause), _) => Box::pin(dry_run::force(call, request, cause)).await,
        // `DryRun` has been lifted from a pod that is no shadow. Another pod may hold the real lock.
        (None, None) if !request.is_some_and(RequestInfo::is_for_election) => Err(Refusal::NoDryRun {
            cause: "this pod took its leader lock under writes: DryRun".to_owned(),
            why: "it may write again once it holds the real lock".to_owned(),
        }),
        (None, _) => Ok(()),
    }
}

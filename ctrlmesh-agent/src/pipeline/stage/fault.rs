//! Applies the pod's FaultInjections.

use ctrlmesh_policy::fault::{FaultEffects, InjectedAbort};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::RequestInfo;
use http_body_util::BodyExt;
use k8s_openapi::jiff::Timestamp;

use crate::call::{Call, CallResult};
use crate::policy::ActivePolicy;

/// Delays or refuses the call. Returns the failure, if any, that must wait for [`after_commit`].
pub async fn inject(
    policy: &ActivePolicy,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> Result<Option<Refusal>, Refusal> {
    let Some(request) = request.filter(|request| policy.faults.may_match(request)) else { return Ok(None) };
    let Some(named) = call.unless_lock(request, &policy.locks, policy.faults.needs_name(request)).await?
    else {
        return Ok(None);
    };
    let effects = policy.faults.effects(&named, Timestamp::now(), fastrand::f64);
    call.watch_end = effects.watch_end;
    apply_effects(effects).await
}

/// Waits out the delay of `effects`, and then fails as it says: now, or by returning the failure for [`after_commit`].
pub async fn apply_effects(effects: FaultEffects) -> Result<Option<Refusal>, Refusal> {
    if !effects.delay.is_zero() {
        tokio::time::sleep(effects.delay).await;
    }
    match effects.abort {
        Some(InjectedAbort { refusal, after_commit: false }) => Err(refusal),
        abort => Ok(abort.map(|abort| abort.refusal)),
    }
}

/// Reports `failure` for a write that was applied. One that was not keeps its real answer.
pub async fn after_commit(outcome: CallResult, failure: Option<Refusal>) -> CallResult {
    let reply = outcome?;
    let Some(failure) = failure.filter(|_| reply.status().is_success()) else { return Ok(reply) };
    // Hanging up early could cancel what is left of the write.
    let mut body = reply.into_body();
    while body.frame().await.transpose()?.is_some() {}
    Err(failure)
}

#[cfg(test)]
mod tests;

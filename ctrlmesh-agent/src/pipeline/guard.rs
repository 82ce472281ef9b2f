//! Applies the pod's CircuitBreakers: `spec.writes`, and then the rules.

use std::borrow::Cow;
use std::fmt::Display;

use ctrlmesh_policy::breaker::{Bill, may_write};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::call::Call;
use super::charge::{self, Charge};
use super::cost::{self, Stop};
use super::{cluster, dry_run, shadow};
use crate::pod::Pod;
use crate::policy::InForce;

/// Lets the call go on once it is paid for. Under `DryRun`, it goes on as a dry run.
/// A write's charge must be settled once it has been answered.
pub async fn admit<'a>(
    pod: &'a Pod,
    policy: &InForce,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> Result<Option<Box<Charge<'a>>>, Stop> {
    let guards = &policy.guards;
    let is_write = may_write(call.head.method().as_str(), request, call.upgrade.is_some());
    let paused_by = guards.paused_by(request).filter(|_| is_write);

    // Only the caller's own dry run is free of charge, so this comes before the call is made one.
    let mut subject = None;
    if let Some(request) =
        request.filter(|it| paused_by.is_some() || guards.may_apply(it) || guards.may_follow(it))
    {
        subject = as_rules_see_it(pod, policy, call, request).await?;
    }
    let is_spared = request.is_some() && subject.as_ref().is_none_or(|it| it.is_dry_run);
    if let Some(breaker) = paused_by.filter(|_| !is_spared) {
        return Err(Refusal::Paused(breaker.to_owned()).into());
    }
    shadow::confine(pod, policy, call, request, is_write).await?;

    let Some(Subject { request, .. }) = subject else { return Ok(None) };
    if request.is_write() {
        return Box::pin(charge::reserve(pod, policy, call, &request)).await;
    }
    let bill = match guards.needs_labels(&request) {
        true => Box::pin(cost::of_read(pod, policy, call, &request)).await?,
        false => guards.bill(&request),
    };
    if !bill.is_empty() {
        let reached = cluster::reach(pod, call).await;
        charge(pod, &bill, &request, reached)?;
    }
    Ok(None)
}

/// Pays `bill`, unless its server was not `reached`. What cannot be sent costs nothing: otherwise an operator's retries
/// would open its breakers in every outage.
pub fn charge<T>(
    pod: &Pod,
    bill: &Bill,
    request: &dyn Display,
    reached: Result<T, Refusal>,
) -> Result<T, Refusal> {
    match reached {
        Ok(reached) => pod.policy.breakers.charge(bill, request).map(|()| reached),
        Err(unreachable) => pod.policy.breakers.check_open(bill, request).and(Err(unreachable)),
    }
}

struct Subject<'a> {
    /// With a create's name filled in, where that matters, and a dry run as a `get`.
    request: Cow<'a, RequestInfo>,
    is_dry_run: bool,
}

/// `None` for a leader lock that no rule and no pause applies to.
async fn as_rules_see_it<'a>(
    pod: &Pod,
    policy: &InForce,
    call: &mut Call,
    request: &'a RequestInfo,
) -> Result<Option<Subject<'a>>, Refusal> {
    let needs_name = request.verb == Verb::Create && policy.guards.needs_name(request);
    let Some(mut seen) = call.unless_lock(request, policy, needs_name).await? else { return Ok(None) };
    let is_dry_run = request.is_write() && dry_run::is_callers_own(pod, call, request).await?;
    if is_dry_run {
        seen.to_mut().verb = Verb::Get;
    }
    Ok(Some(Subject { request: seen, is_dry_run }))
}

//! Applies the pod's CircuitBreakers: `spec.writes`, and then the rules.

mod charge;
mod cost;
mod logged;
mod shadow;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use ctrlmesh_policy::breaker::{TokenCost, may_write};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{RequestInfo, Verb};

use self::charge::PendingCharge;
use self::logged::AuditedRequest;
use super::cluster;
use crate::breakers::{BreakerStore, LoggedRequest};
use crate::call::{Call, CallResult, ReplyWithoutSending, dry_run};
use crate::leadership::SharedLeadership;
use crate::metrics::PodMetrics;
use crate::policy::ActivePolicy;

/// Refuses the calls that a pod's CircuitBreakers forbid, and charges the others.
pub struct BreakerStage<'a> {
    pub breakers: &'a BreakerStore,
    pub leadership: &'a SharedLeadership,
    pub metrics: &'a PodMetrics,
}

impl<'a> BreakerStage<'a> {
    /// Lets the call go on once it is paid for. Under `DryRun`, it goes on as a dry run.
    /// A write's charge must be given to [`settle`] once the write has been answered.
    pub async fn admit(
        &self,
        policy: &ActivePolicy,
        call: &mut Call,
        request: Option<&RequestInfo>,
    ) -> Result<Option<Box<PendingCharge<'a>>>, ReplyWithoutSending> {
        let urgent_charges = self.breakers.urgent_charges();
        let charge = self.pay(policy, call, request).await?;
        self.breakers.until_reported(urgent_charges).await;
        Ok(charge)
    }

    async fn pay(
        &self,
        policy: &ActivePolicy,
        call: &mut Call,
        request: Option<&RequestInfo>,
    ) -> Result<Option<Box<PendingCharge<'a>>>, ReplyWithoutSending> {
        let breaker_rules = &policy.breaker_rules;
        let is_write = may_write(call.head.method().as_str(), request, call.upgrade.is_some());
        let paused_by = breaker_rules.paused_by(request).filter(|_| is_write);

        // Only the caller's own dry run is free of charge, so this comes before the call is made one.
        let mut subject = None;
        if let Some(request) = request.filter(|it| {
            paused_by.is_some() || breaker_rules.may_apply(it) || breaker_rules.may_charge_side_effects(it)
        }) {
            subject = as_rules_see_it(policy, call, request).await?;
        }
        let is_spared = request.is_some() && subject.as_ref().is_none_or(|it| it.is_dry_run);
        if let Some(breaker) = paused_by.filter(|_| !is_spared) {
            return Err(Refusal::Paused(breaker.to_owned()).into());
        }
        shadow::confine(self.leadership, policy, call, request, is_write).await?;

        let Some(MatchedRequest { request, .. }) = subject else { return Ok(None) };
        if request.is_write() {
            return Box::pin(charge::reserve(self.breakers, self.metrics, policy, call, &request)).await;
        }
        let cost = match breaker_rules.needs_labels(&request) {
            true => Box::pin(cost::of_read(policy, call, &request)).await?,
            false => breaker_rules.cost_of(&request),
        };
        if !cost.is_empty() {
            let reached = cluster::reach(call).await;
            charge_if_reached(self.breakers, &cost, &AuditedRequest::Unsent(&request, call), reached)?;
        }
        Ok(None)
    }
}

/// Refunds what `outcome` shows that the write did not do, and passes `outcome` on.
pub async fn settle(
    charge: Option<Box<PendingCharge<'_>>>,
    is_dry_run: bool,
    outcome: CallResult,
) -> CallResult {
    match charge {
        Some(charge) => Box::pin(charge.settle(is_dry_run, outcome)).await,
        None => outcome,
    }
}

/// Pays `cost`, unless its server was not `reached`. What cannot be sent costs nothing: otherwise an operator's retries
/// would open its breakers in every outage.
pub fn charge_if_reached<T>(
    breakers: &BreakerStore,
    cost: &TokenCost,
    request: &dyn LoggedRequest,
    reached: Result<T, Refusal>,
) -> Result<T, Refusal> {
    match reached {
        Ok(reached) => breakers.charge(cost, request).map(|()| reached),
        Err(unreachable) => breakers.check_open(cost, request).and(Err(unreachable)),
    }
}

/// A request as the rules match it.
struct MatchedRequest<'a> {
    /// The request with a create's name filled in, where that matters. A dry run counts as a `get`.
    request: Cow<'a, RequestInfo>,
    is_dry_run: bool,
}

/// `None` for a leader lock that no rule and no pause applies to.
async fn as_rules_see_it<'a>(
    policy: &ActivePolicy,
    call: &mut Call,
    request: &'a RequestInfo,
) -> Result<Option<MatchedRequest<'a>>, Refusal> {
    let needs_name = request.verb == Verb::Create && policy.breaker_rules.needs_name(request);
    let Some(mut seen) = call.unless_lock(request, &policy.locks, needs_name).await? else { return Ok(None) };
    let is_dry_run = request.is_write() && dry_run::is_callers_own(call, request).await?;
    if is_dry_run {
        seen.to_mut().verb = Verb::Get;
    }
    Ok(Some(MatchedRequest { request: seen, is_dry_run }))
}

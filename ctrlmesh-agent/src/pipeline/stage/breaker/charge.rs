//! Takes a write's tokens before it is sent, and gives back those for what the apiserver did not do.

use std::time::Duration;

use ctrlmesh_policy::breaker::dry_run::is_proxied;
use ctrlmesh_policy::breaker::{ReserveAttempt, TokenCost, WriteOutcome, uid_digest};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::body::metadata;
use ctrlmesh_wire::request::RequestInfo;
use http::header::ACCEPT_ENCODING;
use tokio::time::{Instant, timeout_at};

use super::cost::{self, PricedWrite, SurvivorCheck};
use super::logged::AuditedRequest;
use crate::body;
use crate::breakers::{BreakerStore, TokenReservation, WorkloadLock};
use crate::call::{Call, CallResult, ReplyWithoutSending, audit_id_in, read_whole, reply_encoding};
use crate::metrics::PodMetrics;
use crate::pipeline::stage::cluster;
use crate::policy::ActivePolicy;

/// How long a write waits for tokens that other writes in flight may give back.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// A write that has been paid for. If it is dropped unsettled, as when the caller hangs up, it stays charged.
pub struct PendingCharge<'a> {
    breakers: &'a BreakerStore,
    metrics: &'a PodMetrics,
    request: RequestInfo,
    cost: TokenCost,
    survivor_check: Option<SurvivorCheck>,
    write_outcome: WriteOutcome,
    audit_id: Option<Box<str>>,
    _workload_lock: Option<WorkloadLock>,
}

/// Takes the tokens for a write. `None` if the write costs nothing, whatever the apiserver answers.
pub async fn reserve<'a>(
    breakers: &'a BreakerStore,
    metrics: &'a PodMetrics,
    policy: &ActivePolicy,
    call: &mut Call,
    request: &RequestInfo,
) -> Result<Option<Box<PendingCharge<'a>>>, ReplyWithoutSending> {
    let plain = policy.breaker_rules.cost_of(request);
    if let Err(unreachable) = cluster::reach(call).await {
        breakers.check_open(&plain, &AuditedRequest::Unsent(request, call))?;
        return Err(unreachable.into());
    }
    if !policy.breaker_rules.needs_labels(request) {
        breakers.check_throttled(&plain, &AuditedRequest::Unsent(request, call))?;
    }
    let paid = match cost::estimate(breakers, policy, call, request).await {
        Ok(cost) if cost.cost.is_empty() => return Ok(None),
        Ok(cost) => pay(breakers, metrics, policy, call, request, cost).await,
        Err(stop) => Err(stop),
    };
    if matches!(
        paid,
        Err(ReplyWithoutSending::Answered(_) | ReplyWithoutSending::Refused(Refusal::Relayed { .. }))
    ) {
        // The write is not sent, but the rules that count requests have still seen one.
        breakers.charge(&plain.unrefundable_part(), &AuditedRequest::Unsent(request, call))?;
    }
    paid.map(Some)
}

async fn pay<'a>(
    breakers: &'a BreakerStore,
    metrics: &'a PodMetrics,
    policy: &ActivePolicy,
    call: &mut Call,
    request: &RequestInfo,
    PricedWrite { mut cost, workload_lock, survivor_check }: PricedWrite,
) -> Result<Box<PendingCharge<'a>>, ReplyWithoutSending> {
    let deadline = Instant::now() + MAX_WAIT;
    let mut attempt = ReserveAttempt::default();
    loop {
        let settled = breakers.settled();
        let reservation = breakers.reserve(&mut cost, attempt, &AuditedRequest::Unsent(request, call))?;
        match reservation {
            TokenReservation::Paid => break,
            TokenReservation::Wait => attempt.has_waited = timeout_at(deadline, settled).await.is_err(),
            TokenReservation::Confirm => match cost::dry_run(policy, call, request).await? {
                Some(reply) if !reply.status().is_success() => {
                    return Err(ReplyWithoutSending::Answered(Box::new(reply)));
                }
                _ => attempt.is_confirmed = true,
            },
        }
    }
    if cost.needs_uid(200) || cost.needs_uid(201) {
        call.head.headers_mut().remove(ACCEPT_ENCODING);
    }
    Ok(Box::new(PendingCharge {
        breakers,
        metrics,
        request: request.clone(),
        cost,
        survivor_check,
        write_outcome: WriteOutcome::InDoubt,
        audit_id: None,
        _workload_lock: workload_lock,
    }))
}

impl PendingCharge<'_> {
    /// Decides from the write's `outcome` which tokens to give back, and passes `outcome` on.
    pub async fn settle(mut self: Box<Self>, is_dry_run: bool, mut outcome: CallResult) -> CallResult {
        self.cost.is_dry_run = is_dry_run;
        self.audit_id = outcome.as_ref().ok().and_then(|reply| audit_id_in(reply.headers())).map(Box::from);
        let mut uid = None;
        if outcome.as_ref().is_ok_and(|reply| self.cost.needs_uid(reply.status().as_u16())) {
            let reply = read_whole(outcome?).await?;
            let encoding = reply_encoding(&reply);
            uid = encoding.and_then(|it| uid_digest(&metadata::uid(it, reply.body())?));
            outcome = Ok(reply.map(body::full));
        }
        let write_outcome = match &outcome {
            // The status is that of the pod or node behind the proxy, and says nothing of what it did.
            Ok(_) if is_proxied(&self.request) => WriteOutcome::InDoubt,
            Ok(reply) => WriteOutcome::of_status(reply.status().as_u16(), uid),
            Err(refusal) => WriteOutcome::of_refusal(refusal),
        };
        // A deletecollection can fail half way.
        if let Some(survivor_check) =
            self.survivor_check.take().filter(|_| write_outcome == WriteOutcome::Rejected)
            && !survivor_check.finds_all().await
        {
            return outcome;
        }
        self.write_outcome = write_outcome;
        outcome
    }
}

impl Drop for PendingCharge<'_> {
    fn drop(&mut self) {
        let request = AuditedRequest::Answered(&self.request, self.audit_id.as_deref());
        let removed = self.breakers.settle(&self.cost, self.write_outcome, &request);
        self.metrics.count_removed(removed);
    }
}

//! Takes a write's tokens before it is sent, and gives back those for what the apiserver did not do.

use std::time::Duration;

use ctrlmesh_policy::breaker::dry_run::is_proxied;
use ctrlmesh_policy::breaker::{Attempt, Bill, Fate, uid_of};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::body::metadata;
use ctrlmesh_wire::request::RequestInfo;
use http::header::ACCEPT_ENCODING;
use tokio::time::{Instant, timeout_at};

use super::cost::{self, Cost, Recount};
use crate::body;
use crate::breakers::{Breakers, Reservation, Turn};
use crate::call::{Call, EarlyReply, Outcome, read_whole, reply_encoding};
use crate::metrics::Metrics;
use crate::pipeline::stage::cluster;
use crate::policy::InForce;

/// How long a write waits for tokens that other writes in flight may give back.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// A write that has been paid for. If it is dropped unsettled, as when the caller hangs up, it stays charged.
pub struct Charge<'a> {
    breakers: &'a Breakers,
    metrics: &'a Metrics,
    request: RequestInfo,
    bill: Bill,
    recount: Option<Recount>,
    fate: Fate,
    _turn: Option<Turn>,
}

/// Takes the tokens for a write. `None` if the write costs nothing, whatever the apiserver answers.
pub async fn reserve<'a>(
    breakers: &'a Breakers,
    metrics: &'a Metrics,
    policy: &InForce,
    call: &mut Call,
    request: &RequestInfo,
) -> Result<Option<Box<Charge<'a>>>, EarlyReply> {
    let plain = policy.guards.bill(request);
    if let Err(unreachable) = cluster::reach(call).await {
        breakers.check_open(&plain, request)?;
        return Err(unreachable.into());
    }
    if !policy.guards.needs_labels(request) {
        breakers.check_throttled(&plain, request)?;
    }
    let paid = match cost::estimate(breakers, policy, call, request).await {
        Ok(cost) if cost.bill.is_empty() => return Ok(None),
        Ok(cost) => pay(breakers, metrics, policy, call, request, cost).await,
        Err(stop) => Err(stop),
    };
    if matches!(paid, Err(EarlyReply::Answered(_) | EarlyReply::Refused(Refusal::Relayed { .. }))) {
        // The write is not sent, but the rules that count requests have still seen one.
        breakers.charge(&plain.for_the_request(), request)?;
    }
    paid.map(Some)
}

async fn pay<'a>(
    breakers: &'a Breakers,
    metrics: &'a Metrics,
    policy: &InForce,
    call: &mut Call,
    request: &RequestInfo,
    Cost { mut bill, turn, recount }: Cost,
) -> Result<Box<Charge<'a>>, EarlyReply> {
    let deadline = Instant::now() + LONGEST_WAIT;
    let mut attempt = Attempt::default();
    loop {
        let settled = breakers.settled();
        match breakers.reserve(&mut bill, attempt, request)? {
            Reservation::Paid => break,
            Reservation::Wait => attempt.has_waited = timeout_at(deadline, settled).await.is_err(),
            Reservation::Confirm => match cost::dry_run(policy, call, request).await? {
                Some(reply) if !reply.status().is_success() => {
                    return Err(EarlyReply::Answered(Box::new(reply)));
                }
                _ => attempt.is_confirmed = true,
            },
        }
    }
    if bill.needs_uid(200) || bill.needs_uid(201) {
        call.head.headers_mut().remove(ACCEPT_ENCODING);
    }
    Ok(Box::new(Charge {
        breakers,
        metrics,
        request: request.clone(),
        bill,
        recount,
        fate: Fate::InDoubt,
        _turn: turn,
    }))
}

impl Charge<'_> {
    /// Decides from the write's `outcome` which tokens to give back, and passes `outcome` on.
    pub async fn settle(mut self: Box<Self>, is_dry_run: bool, mut outcome: Outcome) -> Outcome {
        self.bill.is_dry_run = is_dry_run;
        let mut uid = None;
        if outcome.as_ref().is_ok_and(|reply| self.bill.needs_uid(reply.status().as_u16())) {
            let reply = read_whole(outcome?).await?;
            let encoding = reply_encoding(&reply);
            uid = encoding.and_then(|it| uid_of(&metadata::uid(it, reply.body())?));
            outcome = Ok(reply.map(body::full));
        }
        let fate = match &outcome {
            // The status is that of the pod or node behind the proxy, and says nothing of what it did.
            Ok(_) if is_proxied(&self.request) => Fate::InDoubt,
            Ok(reply) => Fate::of_status(reply.status().as_u16(), uid),
            Err(refusal) => Fate::of_refusal(refusal),
        };
        // A deletecollection can fail half way.
        if let Some(recount) = self.recount.take().filter(|_| fate == Fate::Rejected)
            && !recount.finds_all().await
        {
            return outcome;
        }
        self.fate = fate;
        outcome
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let removed = self.breakers.settle(&self.bill, self.fate, &self.request);
        self.metrics.count_removed(removed);
    }
}

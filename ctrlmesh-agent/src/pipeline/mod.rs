//! What happens to a request, from the top of [`decide`] to its bottom.
//!
//! A stage either goes on, having perhaps edited the [`Call`], or ends it with a [`Refusal`]. Calls that are for no
//! apiserver take fewer of the same stages, in [`admission`] and [`outbound`].

pub mod admission;
mod call;
mod charge;
mod cluster;
mod collection;
mod cost;
mod discovery;
mod dry_run;
mod fault;
mod fence;
mod filter;
mod forward;
mod gather;
mod guard;
mod handover;
mod lock;
mod observe;
pub mod outbound;
mod overwrite;
mod page;
mod pod_ca;
mod recent;
mod relist;
mod respond;
mod shadow;
mod shard;
mod source;
mod spool;
mod tunnel;
mod watch;

use std::pin::pin;
use std::time::Instant;

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::RequestInfo;
use http::{Request, Response};
use hyper::body::Incoming;
use tracing::debug;

use self::call::Call;
use self::cost::Stop;
use self::fence::Admission;
use self::observe::Observation;
use crate::body::Body;
use crate::clusters::Caller;
use crate::pod::Pod;
use crate::policy::InForce;

pub use self::call::Route;
pub use self::discovery::Scopes;
pub use self::dry_run::Unaggregated;

type Outcome = Result<Response<Body>, Refusal>;

/// Answers one request for an apiserver: that of `caller`, or else the pod's own. Dropping the future, as hyper does
/// when the caller hangs up, cancels it.
pub async fn handle(pod: &Pod, request: Request<Incoming>, caller: Option<&Caller>) -> Response<Body> {
    let mut call = Call::new(request);
    let entered = cluster::enter(pod, &mut call, caller);
    let request = call.classify();
    let observation = Observation::start(pod, &call, request.as_ref());
    let outcome = match entered {
        Ok(()) => {
            let scan = pod_ca::Scan::start(pod.private_ca.as_ref(), &mut call, request.as_ref());
            scan.conclude(decide(pod, &mut call, request.as_ref()).await, request.as_ref())
        }
        Err(refusal) => Err(refusal),
    };
    cluster::observe(pod, &call, &outcome);
    if request.as_ref().is_some_and(RequestInfo::can_hold_lock) {
        let leads = pod.leadership().leads(Instant::now());
        pod.policy.breakers.set_leader(leads);
    }
    match outcome {
        Ok(reply) => {
            observation.forwarded(reply.status(), &call);
            reply
        }
        Err(refusal) => {
            debug!(request = request.as_ref().map(ToString::to_string), %refusal, "refused");
            let reply = respond::refuse(&mut call, &refusal, request.as_ref()).await;
            observation.refused(reply.status(), refusal.outcome());
            reply
        }
    }
}

async fn decide(pod: &Pod, call: &mut Call, request: Option<&RequestInfo>) -> Outcome {
    let ticket = pod.budget.as_ref().map(|budget| budget.admit(request)).transpose()?;
    let visit = relist::notice(pod, call, request);
    let policy = pod.policy.current()?;
    lock::inspect(pod, &policy.locks, call, request).await?;
    let failure = fault::inject(&policy, call, request).await?;
    // Taken anew, so that a pause also stops the writes that a fault was holding back.
    let policy = pod.policy.current()?;
    // Before the breakers, so that an operator's retries of a fenced write cost it nothing.
    let (in_flight, shared) = match fence::admit(pod, &policy, call, request).await? {
        Admission::Send { in_flight, shared } => (in_flight, shared),
        Admission::Answered(reply) => return Ok(respond::relay(call, reply).await),
    };
    relist::admit(pod, &policy, call, request).await?;
    // Before the breakers, so that a write that is refused for carrying the pod's CA is not charged.
    call.read_short_body().await?;
    let urgent_charges = pod.policy.breakers.urgent_charges();
    let charge = match guard::admit(pod, &policy, call, request).await {
        Ok(charge) => charge,
        Err(Stop::Refused(refusal)) => return Err(refusal),
        Err(Stop::Answered(reply)) => return Ok(respond::relay(call, reply.map(crate::body::full)).await),
    };
    pod.policy.breakers.until_reported(urgent_charges).await;
    let mut sent = handover::escort(in_flight, pin!(send(pod, &policy, call, request))).await;
    if let Some(charge) = charge {
        sent = Box::pin(charge.settle(call.is_forced_dry_run, sent)).await;
    }
    let reply = sent?;
    shared.inspect(|write| write.conclude(pod, call, reply.status()));
    let outcome = relist::conclude(pod, call, request, visit, reply);
    let reply = fault::after_commit(outcome, failure).await?;
    Ok(match ticket {
        Some(ticket) => ticket.cover(reply),
        None => reply,
    })
}

/// Sends the call as what it is: about no resource, about the leader lock, or about a part of the shard.
async fn send(pod: &Pod, policy: &InForce, call: &mut Call, request: Option<&RequestInfo>) -> Outcome {
    let Some(request) = request else { return forward::send(pod, call).await };
    let shard = policy.shard.as_ref();

    if let Some(own) = call.own_lock(request, policy).await? {
        return lock::send(pod, call, request, &own, &policy.locks).await;
    }
    if let Some(shard) = shard.filter(|_| policy.dry_runs_shared) {
        Box::pin(dry_run::force_if_shared(pod, call, request, shard)).await?;
    }
    match shard {
        Some(shard) => {
            let reply = shard::send(pod, call, request, shard).await?;
            Ok(lock::note_unlisted(pod, call, request, reply).await)
        }
        None => {
            let reply = forward::send_resource(pod, call, request).await?;
            // A handover replaces leaders last, and nothing names an unsharded operator's lock.
            if request.is_lease() && policy.guards.dry_run_cause().is_none() {
                pod.leadership().observe_unnamed(request, reply.status().as_u16(), Instant::now());
            }
            Ok(reply)
        }
    }
}

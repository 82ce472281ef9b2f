//! Takes one request through the stages, from the top of [`decide`] to its bottom.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use ctrlmesh_wire::request::RequestInfo;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use hyper::body::Incoming;
use tracing::debug;

use super::observe::RequestObservation;
use super::relay::{RelayContext, forward, respond};
use super::stage::breaker::{self, BreakerStage};
use super::stage::fence::FenceStage;
use super::stage::plan::{OtherStages, PlanStage};
use super::stage::shard::{ShardStage, canary};
use super::stage::{cluster, fault, lock, pod_ca};
use crate::body::{self, ResponseBody};
use crate::budget;
use crate::call::{Call, CallResult, ReplyWithoutSending};
use crate::clusters::RemoteConnection;
use crate::handover::relist::RelistCheck;
use crate::inbound::RequestHandler;
use crate::plan_recorder::PlanRecorder;
use crate::pod::Pod;
use crate::policy::ActivePolicy;

/// Answers the requests on a connection to an apiserver.
pub struct ApiserverHandler {
    pub pod: Arc<Pod>,
    /// `None` on a connection to the pod's own apiserver.
    pub remote: Option<RemoteConnection>,
}

impl RequestHandler for ApiserverHandler {
    fn handle(self: Arc<Self>, request: Request<Incoming>) -> BoxFuture<'static, Response<ResponseBody>> {
        Box::pin(async move { handle(&self.pod, request, self.remote.as_ref()).await })
    }
}

async fn handle(
    pod: &Pod,
    request: Request<Incoming>,
    remote: Option<&RemoteConnection>,
) -> Response<ResponseBody> {
    let mut call = Call::new(request, pod.home.clone());
    let routed = cluster::route(&pod.clusters, &mut call, remote);
    let request = call.classify();
    let request = request.as_ref();
    let observation = RequestObservation::start(&pod.metrics, &call, request);
    let scan = pod_ca::PodCaScan::start(pod.private_ca.as_ref(), &mut call, request);
    let decided = match routed {
        Ok(()) => match &pod.plan {
            None => decide(pod, &mut call, request).await,
            Some(recorder) => Box::pin(decide_for_plan(pod, recorder, &mut call, request)).await,
        },
        Err(refusal) => Err(refusal.into()),
    };
    let outcome = match decided {
        Ok(reply) => Ok(reply),
        Err(ReplyWithoutSending::Answered(reply)) => {
            Ok(respond::relay(&mut call, reply.map(body::full)).await)
        }
        Err(ReplyWithoutSending::Refused(refusal)) => Err(refusal),
    };
    let outcome = scan.conclude(outcome, &call, request);
    cluster::observe(&call, &outcome);
    if request.is_some_and(RequestInfo::can_hold_lock) {
        let leads = pod.leadership.lock().leads(Instant::now());
        pod.breakers.set_leader(leads);
    }
    match outcome {
        Ok(reply) => {
            observation.forwarded(reply.status(), &call);
            reply
        }
        Err(refusal) => {
            debug!(
                request = request.map(ToString::to_string),
                refusal = refusal.for_log(),
                audit_id = call.audit_id(),
                "refused"
            );
            let reply = respond::refuse(&mut call, &refusal, request).await;
            observation.refused(reply.status(), refusal.outcome());
            reply
        }
    }
}

/// Runs [`decide`] inside the stage that records a plan's shadow.
async fn decide_for_plan(
    pod: &Pod,
    recorder: &Arc<PlanRecorder>,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> Result<Response<ResponseBody>, ReplyWithoutSending> {
    let policy = &pod.policy.current()?;
    lock::identify(&pod.leadership, policy, call, request).await?;
    PlanStage { recorder, policy, others: pod }.serve(call, request).await
}

impl OtherStages for Pod {
    fn run<'a>(
        &'a self,
        call: &'a mut Call,
        request: Option<&'a RequestInfo>,
    ) -> BoxFuture<'a, Result<Response<ResponseBody>, ReplyWithoutSending>> {
        Box::pin(decide(self, call, request))
    }
}

async fn decide(
    pod: &Pod,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> Result<Response<ResponseBody>, ReplyWithoutSending> {
    let Pod { breakers, leadership, metrics, stuck, .. } = pod;
    let permit = budget::admit(pod.budget.as_ref(), request)?;
    let mut relist = RelistCheck::begin(&pod.relists, call, request);
    let policy = pod.policy.current()?;
    lock::identify(leadership, &policy, call, request).await?;
    let failure = fault::inject(&policy, call, request).await?;
    // The policy is taken anew, so that a pause also stops the writes that a fault was holding back.
    let policy = pod.policy.current()?;
    // The fence comes before the breakers, so that an operator's retries of a fenced write cost it nothing.
    let mut write =
        FenceStage { handover: pod.fence.as_deref(), stuck, metrics }.admit(&policy, call, request).await?;
    relist.admit(&policy.locks, call, request).await?;
    // A write that carries the pod's CA must not be charged, so a short body is read and scanned first. The policy is
    // then taken once more, or an edit in the meantime would leave the write under neither its old rules nor its new.
    call.read_short_body().await?;
    let policy = pod.policy.current()?;
    let charge = BreakerStage { breakers, leadership, metrics }.admit(&policy, call, request).await?;
    let sent = write.send(pin!(send(pod, &policy, &relist, call, request))).await;
    let reply = breaker::settle(charge, call.is_forced_dry_run, sent).await?;
    write.conclude(stuck, call, reply.status());
    let reply = fault::after_commit(relist.conclude(call, request, reply), failure).await?;
    Ok(permit.hold_during(reply))
}

/// Sends a non-resource request as it is, a leader lock under its new name, and the rest through the shard stage.
async fn send(
    pod: &Pod,
    policy: &ActivePolicy,
    relist: &RelistCheck<'_>,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> CallResult {
    let Pod { drain, leadership, metrics, stuck, .. } = pod;
    let Some(request) = request else { return forward::send(drain, call).await };
    let relay = &RelayContext {
        drain,
        metrics,
        relist,
        spool_dir: pod.state.path(),
        spool_space: &pod.spool_space,
        budget: pod.budget.as_ref(),
    };
    if let Some(own) = call.own_lock(request, &policy.locks).await? {
        return lock::send(leadership, policy, relay, call, request, &own).await;
    }
    if request.is_lease_candidate() {
        Box::pin(lock::redirect_candidate(&policy.locks, call, request)).await?;
    }
    let Some(shard) = &policy.shard else {
        let reply = forward::send_resource(relay, call, request).await?;
        // A handover replaces leaders last, and nothing names an unsharded operator's lock.
        if request.is_lease() && policy.breaker_rules.dry_run_cause().is_none() {
            leadership.lock().observe_unnamed(request, reply.status().as_u16(), Instant::now());
        }
        return Ok(reply);
    };
    if policy.dry_runs_shared {
        Box::pin(canary::dry_run_if_shared(call, request, shard)).await?;
    }
    let stage = ShardStage {
        shard,
        pod: &policy.pod,
        stuck,
        fence: pod.fence.as_deref(),
        exclusion: pod.exclusion.as_ref(),
        shown: &pod.shown,
    };
    let reply = stage.send(relay, call, request).await?;
    Ok(lock::note_unlisted(leadership, policy, call, request, reply).await)
}

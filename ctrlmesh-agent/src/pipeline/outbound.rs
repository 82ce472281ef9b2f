//! What happens to a call to an outside host: faults, then `trafficInterceptRules` and a pause, then the limits.

use std::net::SocketAddr;
use std::sync::Arc;

use ctrlmesh_policy::activity::{CANCELLED, FORWARDED};
use ctrlmesh_policy::breaker::Bill;
use ctrlmesh_policy::egress::{Form, Leave, Outbound};
use ctrlmesh_policy::refusal::Refusal;
use http::header::{HOST, UPGRADE};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use k8s_openapi::jiff::Timestamp;
use tracing::{debug, info};

use super::call::{Call, Route, strip_hop_by_hop};
use super::{Outcome, fault, forward, guard, respond, tunnel};
use crate::body::Body;
use crate::egress::{Caller, Target, relay};
use crate::logging::ACCESS;
use crate::pod::Pod;

/// A call that the faults and the rules on hosts have let pass.
pub struct Admitted {
    pub leave: Leave,
    bill: Bill,
    /// What a fault has for it once its host has answered.
    failure: Option<Refusal>,
}

/// Counts and logs a call when it is dropped, so that one whose caller hangs up is not missed.
pub struct Tally<'a> {
    pod: &'a Pod,
    call: &'a Outbound<'a>,
    outcome: &'static str,
}

/// Answers one request.
pub async fn handle(pod: &Arc<Pod>, request: Request<Incoming>, caller: &Caller) -> Response<Body> {
    let has_host = request.uri().host().is_some() || request.headers().contains_key(HOST);
    let is_absolute = request.uri().scheme().is_some();
    let mut call = Call::new(request);
    // No later request could be seen. Turned down, the client goes on in HTTP/1.1.
    if call.header(UPGRADE).is_some_and(|it| it.split(',').any(|it| it.trim().eq_ignore_ascii_case("h2c"))) {
        call.upgrade = None;
        strip_hop_by_hop(call.head.headers_mut(), false);
        call.head.headers_mut().remove("http2-settings");
    }
    let outcome = match caller.aim(&mut call.head, has_host, is_absolute) {
        Ok(target) => send(pod, &mut call, caller, target).await,
        Err(refusal) => Err(refusal),
    };
    match outcome {
        Ok(reply) => reply,
        Err(refusal) => respond::refuse(&mut call, &refusal, None).await,
    }
}

async fn send(pod: &Arc<Pod>, call: &mut Call, caller: &Caller, mut target: Target) -> Outcome {
    if target.dialled.is_none() {
        // For the rules on addresses. If there is none, the attempt to connect says so.
        let addresses = pod.resolver.resolve(&target.server, None).await.unwrap_or_default();
        target.dialled = addresses.first().map(SocketAddr::ip);
    }
    let head = call.head.clone();
    let outbound = describe(&target, &head);
    let tally = Tally::start(pod, &outbound);
    let exchange = async {
        let ticket = pod.budget.as_ref().map(|budget| budget.admit(None)).transpose()?;
        let admitted = admit(pod, &outbound).await?;
        let upstream = caller.upstream(&target, admitted.leave);
        if !admitted.bill.is_empty() {
            admitted.pay(pod, &outbound, upstream.reach().await).await?;
        }
        call.route = Some(Route::to(upstream));
        let mut reply = forward::exchange(pod, call).await?;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (owner, target, head, leave) = (pod.clone(), target.clone(), head.clone(), admitted.leave);
            tunnel::join(pod, call, &mut reply, move |caller, server| async move {
                Ok(relay(caller, server, Some((&owner, &describe(&target, &head), leave))).await?)
            })?;
        }
        let reply = fault::after_commit(Ok(reply), admitted.failure).await?;
        Ok(match ticket {
            Some(ticket) => ticket.cover(reply),
            None => reply,
        })
    };
    tally.end(exchange.await.map_err(|refusal| match refusal {
        Refusal::Unreachable(why) => {
            Refusal::HostFailed(format!("{} cannot be reached: {why}", target.server))
        }
        Refusal::Interrupted(why) => {
            Refusal::HostFailed(format!("the connection to {} failed: {why}", target.server))
        }
        Refusal::Unprocessed => Refusal::HostFailed(format!("{} closed the connection", target.server)),
        other => other,
    }))
}

fn describe<'a>(target: &Target, head: &'a Request<()>) -> Outbound<'a> {
    let (host, port) = (target.server.host.clone(), target.server.port);
    Outbound { host, port, dialled: target.dialled, form: Form::http(target.is_secure, head) }
}

/// Delays or refuses a request, or a connection whose requests cannot be seen. Follow it with [`Admitted::pay`].
pub async fn admit(pod: &Pod, call: &Outbound<'_>) -> Result<Admitted, Refusal> {
    let strike = pod.policy.current()?.faults.strike_outbound(call, Timestamp::now(), fastrand::f64);
    let failure = fault::suffer(strike).await?;
    // Taken anew, so that a pause also stops the calls that a fault was holding back.
    let guards = &pod.policy.current()?.guards;
    Ok(Admitted { leave: guards.leave(call)?, bill: guards.outbound_bill(call), failure })
}

impl Admitted {
    /// Charges the limits for `call`, if its host was `reached`.
    pub async fn pay<T>(
        &self,
        pod: &Pod,
        call: &Outbound<'_>,
        reached: Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        if self.bill.is_empty() {
            return reached;
        }
        let urgent_charges = pod.policy.breakers.urgent_charges();
        let paid = guard::charge(pod, &self.bill, call, reached)?;
        pod.policy.breakers.until_reported(urgent_charges).await;
        Ok(paid)
    }
}

impl<'a> Tally<'a> {
    pub fn start(pod: &'a Pod, call: &'a Outbound<'a>) -> Self {
        Self { pod, call, outcome: CANCELLED }
    }

    pub fn end<T>(mut self, outcome: Result<T, Refusal>) -> Result<T, Refusal> {
        self.outcome = outcome.as_ref().map_or_else(Refusal::outcome, |_| FORWARDED);
        outcome.inspect_err(|refusal| debug!(call = %self.call, %refusal, "refused"))
    }
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.pod.metrics.count_outbound(self.call, self.outcome);
        info!(target: ACCESS, call = %self.call, outcome = self.outcome, "egress");
    }
}

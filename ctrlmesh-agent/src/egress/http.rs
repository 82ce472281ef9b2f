//! Serves the HTTP requests to outside hosts that the agent can see.

use std::net::SocketAddr;
use std::sync::Arc;

use ctrlmesh_policy::egress::{OutboundCall, OutboundProtocol};
use ctrlmesh_policy::refusal::Refusal;
use futures_util::future::BoxFuture;
use http::header::{HOST, UPGRADE};
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;

use super::admit::{OutboundObservation, admit};
use super::connection::{EgressConnection, EgressTarget};
use super::splice::relay;
use crate::body::ResponseBody;
use crate::budget;
use crate::call::{Call, CallResult, UpstreamRoute, strip_hop_by_hop};
use crate::inbound::RequestHandler;
use crate::pipeline::relay::{respond, tunnel};
use crate::pipeline::stage::fault;
use crate::pod::Pod;

impl RequestHandler for EgressConnection {
    fn handle(self: Arc<Self>, request: Request<Incoming>) -> BoxFuture<'static, Response<ResponseBody>> {
        Box::pin(async move { handle(&self.pod, request, &self).await })
    }
}

async fn handle(
    pod: &Arc<Pod>,
    request: Request<Incoming>,
    caller: &EgressConnection,
) -> Response<ResponseBody> {
    let has_host = request.uri().host().is_some() || request.headers().contains_key(HOST);
    let is_absolute = request.uri().scheme().is_some();
    let mut call = Call::new(request, pod.home.clone());
    // After an upgrade to h2c, no later request could be seen. Without it, the client goes on in HTTP/1.1.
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

async fn send(
    pod: &Arc<Pod>,
    call: &mut Call,
    caller: &EgressConnection,
    mut target: EgressTarget,
) -> CallResult {
    if target.dialled.is_none() {
        // For the rules on addresses. If there is none, the attempt to connect says so.
        let addresses = pod.resolver.resolve(&target.server, None).await.unwrap_or_default();
        target.dialled = addresses.first().map(SocketAddr::ip);
    }
    let head = call.head.clone();
    let outbound = describe(&target, &head);
    let observation = OutboundObservation::start(&pod.metrics, pod.plan.as_deref(), &outbound);
    let exchange = async {
        let permit = budget::admit(pod.budget.as_ref(), None)?;
        let admitted = admit(&pod.policy, &outbound).await?;
        let upstream = caller.upstream(&target, admitted.destination);
        if !admitted.cost.is_empty() {
            admitted.pay(&pod.breakers, &outbound, upstream.reach().await).await?;
        }
        call.route = UpstreamRoute::to(upstream);
        let mut reply = call.send().await?;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (owner, target, head, destination) =
                (pod.clone(), target.clone(), head.clone(), admitted.destination);
            tunnel::join(&pod.drain, call, &mut reply, move |caller, server| async move {
                Ok(relay(caller, server, Some((&owner, &describe(&target, &head), destination))).await?)
            })?;
        }
        let reply = fault::after_commit(Ok(reply), admitted.failure).await?;
        Ok(permit.hold_during(reply))
    };
    observation.end(exchange.await.map_err(|refusal| match refusal {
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

fn describe<'a>(target: &EgressTarget, head: &'a Request<()>) -> OutboundCall<'a> {
    let (host, port) = (target.server.host.clone(), target.server.port);
    OutboundCall {
        host,
        port,
        dialled: target.dialled,
        protocol: OutboundProtocol::http(target.is_secure, head),
    }
}

//! What happens to a call to the operator's webhook: a review goes to a pod of the shard that owns its object.

use std::sync::Arc;
use std::time::Duration;

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::webhook::{MAX_REVIEW_BYTES, ReviewedObject, WebhookDestination, routing_timeout};
use futures_util::future::BoxFuture;
use http::{HeaderName, HeaderValue, Method, Request, Response, header};
use http_body::Body as _;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::attempts::first_answer;
use super::review_memory::HeldReview;
use super::session::WebhookConnection;
use crate::body::{self, RequestBody, ResponseBody};
use crate::call::{Call, UpstreamRoute, read_whole};
use crate::inbound::RequestHandler;
use crate::pipeline::relay::{forward, respond};
use crate::pod::Pod;

/// Marks an agent's own refusal, which tells its peer to try another pod.
const DECLINED: HeaderName = HeaderName::from_static("ctrlmesh-declined");
/// The port is open to anyone, so a body that stalls is not waited for without end.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// The reply to a webhook call, and the `outcome` label that the call is counted under.
type WebhookReply = Result<(Response<ResponseBody>, &'static str), Refusal>;

impl RequestHandler for WebhookConnection {
    fn handle(self: Arc<Self>, request: Request<Incoming>) -> BoxFuture<'static, Response<ResponseBody>> {
        Box::pin(async move { handle(&self.session.pod, request, &self).await })
    }
}

async fn handle(pod: &Pod, request: Request<Incoming>, caller: &WebhookConnection) -> Response<ResponseBody> {
    let mut call = Call::new(request, UpstreamRoute::to(caller.session.operator.clone()));
    let routed = route(pod, &mut call, caller).await;
    let (reply, outcome) = match routed {
        Ok(answered) => answered,
        Err(refusal) => {
            warn!(%refusal, "a webhook call fails");
            let mut reply = respond::refuse(&mut call, &refusal, None).await;
            reply.headers_mut().insert(DECLINED, HeaderValue::from_static("true"));
            (reply, refusal.outcome())
        }
    };
    pod.metrics.count_webhook_call(outcome);
    reply
}

async fn route(pod: &Pod, call: &mut Call, caller: &WebhookConnection) -> WebhookReply {
    let (started, limit) = (Instant::now(), routing_timeout(&call.query()));
    let held = read(call, caller).await?;
    let Some(review) = held.as_ref().and_then(|it| ReviewedObject::read(&it.body)) else {
        return send_to(pod, call, caller, WebhookDestination::OwnPod).await;
    };
    let policy = pod.policy.current().map_err(|refusal| Refusal::NoOwner(refusal.to_string()))?;
    let (Some(routes), Some(shard)) = (&policy.routes, &policy.shard) else {
        return send_to(pod, call, caller, WebhookDestination::OwnPod).await;
    };
    let destinations = match caller.is_peer {
        false => routes.destinations(&review, shard, caller.next_sequence()),
        true => Vec::from_iter((review.is_in(shard) != Some(false)).then_some(WebhookDestination::OwnPod)),
    };

    let mut attempts = Vec::new();
    for destination in destinations {
        let mut call = call.duplicate().await?;
        attempts.push(async move {
            // A pod can also hang in the middle of its answer.
            let (reply, outcome) = send_to(pod, &mut call, caller, destination).await?;
            Ok::<_, Refusal>((read_whole(reply).await?.map(body::full), outcome))
        });
    }
    first_answer(attempts, limit.saturating_sub(started.elapsed())).await.map_err(|why| {
        Refusal::NoOwner(format!("no pod of its shard can review the request to {}: {why}", review.object))
    })
}

/// Reads the body if it may be an admission review.
async fn read<'a>(call: &mut Call, caller: &'a WebhookConnection) -> Result<Option<HeldReview<'a>>, Refusal> {
    let is_json = call.header(header::CONTENT_TYPE).is_some_and(|it| it.starts_with("application/json"));
    let RequestBody::Streaming(body) = &mut call.payload else { return Ok(None) };
    // A ConversionReview can hold a whole list.
    let length = body.size_hint().exact().unwrap_or(MAX_REVIEW_BYTES as u64);
    if call.head.method() != Method::POST || !is_json || length > MAX_REVIEW_BYTES as u64 {
        return Ok(None);
    }
    let held = timeout(BODY_TIMEOUT, caller.memory().read(body, length as usize)).await;
    let held = held.map_err(|_| Refusal::BadRequest("the request body has stalled".to_owned()))??;
    call.payload = RequestBody::Whole(held.body.clone());
    Ok(Some(held))
}

async fn send_to(
    pod: &Pod,
    call: &mut Call,
    caller: &WebhookConnection,
    destination: WebhookDestination<'_>,
) -> WebhookReply {
    let (name, outcome) = match destination {
        WebhookDestination::OwnPod if caller.is_peer => ("this pod", "for_peer"),
        WebhookDestination::OwnPod => ("this pod", "local"),
        WebhookDestination::Peer(peer) => (peer.pod_name.as_str(), "passed_on"),
    };
    call.route = UpstreamRoute::to(caller.upstream(destination)?);
    let reply = forward::send(&pod.drain, call).await.map_err(|refusal| match refusal {
        Refusal::Unreachable(why) | Refusal::Interrupted(why) => {
            Refusal::HostFailed(format!("{name} did not answer: {why}"))
        }
        Refusal::Unprocessed => Refusal::HostFailed(format!("{name} is stopping")),
        other => other,
    })?;
    if destination != WebhookDestination::OwnPod && reply.headers().contains_key(DECLINED) {
        return Err(Refusal::HostFailed(format!("{name} declined with {}", reply.status())));
    }
    Ok((reply, outcome))
}

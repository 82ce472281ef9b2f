//! What happens to a request, from the top of [`decide`] to its bottom.
//!
//! A stage either goes on, having perhaps edited the [`Call`], or ends it with a [`Refusal`].

mod call;
mod collection;
mod discovery;
mod dry_run;
mod filter;
mod forward;
mod guard;
mod lock;
mod respond;
mod shard;
mod spool;
mod tunnel;
mod watch;

use ctrlmesh_api::refusal::Refusal;
use ctrlmesh_api::request::RequestInfo;
use ctrlmesh_api::shard::Shard;
use http::{Request, Response};
use hyper::body::Incoming;
use tracing::debug;

use self::call::Call;
pub use self::discovery::Scopes;
pub use self::dry_run::Unaggregated;
use crate::body::Body;
use crate::pod::Pod;

type Outcome = Result<Response<Body>, Refusal>;

/// Answers one request. Dropping the future, as hyper does when the caller hangs up, cancels it.
pub async fn handle(pod: &Pod, request: Request<Incoming>) -> Response<Body> {
    let mut call = Call::new(request);
    let request = call.classify();
    decide(pod, &mut call, request.as_ref()).await.unwrap_or_else(|refusal| {
        debug!(request = request.as_ref().map(ToString::to_string), %refusal, "refused");
        respond::refuse(&refusal, request.as_ref())
    })
}

async fn decide(pod: &Pod, call: &mut Call, request: Option<&RequestInfo>) -> Outcome {
    let policy = pod.policy.current()?;
    guard::admit(pod, &policy, call, request).await?;
    let Some(request) = request else { return forward::send(pod, call).await };
    let shard = policy.shard.as_ref();

    for lock in [policy.shadow_lock.as_ref(), shard.and_then(Shard::lock)] {
        if let Some(lock) = lock::addressed(lock, call, request).await? {
            return lock::send(pod, call, request, lock).await;
        }
    }
    match shard {
        Some(shard) => shard::send(pod, call, request, shard).await,
        None => forward::send_resource(pod, call, request).await,
    }
}

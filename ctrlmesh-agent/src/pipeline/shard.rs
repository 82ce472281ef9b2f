//! Keeps a request inside the pod's shard.

use std::sync::Arc;

use ctrlmesh_api::filter::{Judge, Verdict};
use ctrlmesh_api::refusal::Refusal;
use ctrlmesh_api::request::{AMBIGUOUS, RequestInfo, Verb, field_selector};
use ctrlmesh_api::shard::{Scope, Shard, View};

use super::call::Call;
use super::collection::{Page, Pages};
use super::{Outcome, discovery, filter, forward, respond, source};
use crate::metrics::Traffic;
use crate::pod::Pod;

pub async fn send(pod: &Pod, call: &mut Call, request: &RequestInfo, shard: &Shard) -> Outcome {
    match request.verb {
        Verb::List | Verb::Watch => {
            let view = narrow(pod, call, request, shard).await?;
            if view.has_foreign_objects() {
                source::narrow(pod, call, request, shard, &view).await?;
                return filter::send(pod, call, request, || judge(view, pod.metrics.traffic(request))).await;
            }
        }
        Verb::DeleteCollection => {
            let view = narrow(pod, call, request, shard).await?;
            match (view.has_foreign_objects(), view.scope()) {
                (false, _) => {}
                (true, Some(Scope::Cluster)) => return Box::pin(delete_each(pod, call, request, view)).await,
                (true, _) => return Err(Refusal::OutsideShard(shard.name().to_owned())),
            }
        }
        // A Lease may be a leader lock whose name we were not told.
        _ if request.is_write() && !request.is_lease() => fence(pod, call, request, shard).await?,
        _ => {}
    }
    forward::send_resource(pod, call, request).await
}

/// Adds the shard's label requirements to a request for a collection, and returns what remains to be checked.
pub async fn narrow(
    pod: &Pod,
    call: &mut Call,
    request: &RequestInfo,
    shard: &Shard,
) -> Result<View, Refusal> {
    // The apiserver might miss our selector, or the name that spares a list from `*`.
    if !call.query().is_unambiguous() {
        return Err(Refusal::BadRequest(AMBIGUOUS.to_owned()));
    }
    let mut view = shard.view(request);
    let deletes_blindly =
        request.verb == Verb::DeleteCollection && view.scope().is_none() && view.has_foreign_objects();
    if deletes_blindly || view.labels_depend_on_scope() {
        view.set_scope(Box::pin(discovery::scope(pod, call, request)).await?);
    }
    if let Some(requirements) = view.label_selector() {
        // The apiserver would stop reading at it, before it came to ours.
        if call.query().first("labelSelector").is_some_and(|theirs| theirs.contains('\0')) {
            return Err(Refusal::BadRequest("labelSelector holds a NUL character".to_owned()));
        }
        call.edit_query(|query| query.and_selector("labelSelector", &requirements))?;
    }
    Ok(view)
}

fn judge(view: View, traffic: Arc<Traffic>) -> Judge {
    Box::new(move |object| {
        let is_kept = view.sees(object.namespace, object.name);
        traffic.count_object(is_kept);
        if is_kept { Verdict::Keep } else { Verdict::Drop }
    })
}

async fn fence(pod: &Pod, call: &mut Call, request: &RequestInfo, shard: &Shard) -> Result<(), Refusal> {
    let view = shard.view(request);
    let is_outside = if view.is_keyed_by_name() {
        call.object_name(request).await?.is_some_and(|name| !view.sees("", &name))
    } else {
        !view.sees(&request.namespace, &request.name)
    };
    if is_outside {
        pod.metrics.count_write_outside_shard(request);
    }
    if is_outside && shard.fences_writes() {
        Err(Refusal::OutsideShard(shard.name().to_owned()))
    } else {
        Ok(())
    }
}

/// No selector picks out the cluster-scoped objects of a shard. So they are listed, and the caller's
/// request is sent once for each, narrowed to its name: that needs no `delete` permission, and keeps the options.
async fn delete_each(pod: &Pod, call: &mut Call, request: &RequestInfo, view: View) -> Outcome {
    let mut pages = Pages::new(call, request, Some(view))?;
    loop {
        let objects = match pages.next(pod).await? {
            Page::Objects { objects, .. } => objects,
            Page::Failed(reply) => return Ok(reply),
            Page::End => return Ok(respond::success()),
        };
        for (_, name) in objects {
            let mut one = call.duplicate().await?;
            one.edit_query(|query| {
                query.remove("limit");
                query.remove("continue");
                query.and_selector("fieldSelector", &field_selector::name_is(&name));
            })?;
            let reply = forward::whole(forward::exchange(pod, &mut one).await?).await?;
            if !reply.status().is_success() {
                return Ok(reply.map(crate::body::full));
            }
        }
    }
}

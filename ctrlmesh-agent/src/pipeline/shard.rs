//! Keeps a request inside the pod's shard.

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::{Scope, Shard, View};
use ctrlmesh_wire::filter::{Judge, Verdict};
use ctrlmesh_wire::request::{AMBIGUOUS, RequestInfo, Verb, field_selector};

use super::call::Call;
use super::collection::{Page, Pages};
use super::{Outcome, discovery, forward, page, respond, source};
use crate::pod::Pod;

pub async fn send(pod: &Pod, call: &mut Call, request: &RequestInfo, shard: &Shard) -> Outcome {
    match request.verb {
        Verb::List | Verb::Watch => {
            let view = narrow(pod, call, request, shard).await?;
            if view.has_foreign_objects() {
                source::narrow(pod, call, request, shard, &view).await?;
                if request.verb == Verb::Watch {
                    pod.stuck.lock().reads.watches(request);
                }
                return page::send(pod, call, request, &view, || judge(pod, request, view.clone())).await;
            }
        }
        Verb::DeleteCollection => {
            let view = narrow(pod, call, request, shard).await?;
            // Every shard may see a cluster-scoped resource that a limit names, and still owns only a part of it.
            let is_partly_owned = shard.fences_writes() && shard.is_owned_by_name(request);
            match (view.has_foreign_objects(), view.scope()) {
                (false, _) if !is_partly_owned => {}
                (false, _) | (true, Some(Scope::Cluster)) => {
                    return Box::pin(delete_each(pod, call, request, shard, view)).await;
                }
                (true, _) => return Err(Refusal::OutsideShard(shard.name().to_owned())),
            }
        }
        Verb::Get
            if request.subresource.is_empty()
                && !shard.view(request).sees(&request.namespace, &request.name) =>
        {
            return Box::pin(get_hidden(pod, call, request)).await;
        }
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

fn judge(pod: &Pod, request: &RequestInfo, view: View) -> Judge {
    let traffic = pod.metrics.traffic(request);
    let mut unreported = view.is_keyed_by_name().then(|| Box::new((pod.stuck.clone(), request.clone())));
    Box::new(move |object| {
        let is_kept = view.sees(object.namespace, object.name);
        traffic.count_object(is_kept);
        // The request does not say whether its resource is cluster-scoped, but the first object that is dropped does.
        if let Some(first) = unreported.take_if(|_| !is_kept).filter(|_| object.namespace.is_empty()) {
            let (stuck, request) = *first;
            stuck.lock().reads.hid_cluster_scoped(&request);
        }
        if is_kept { Verdict::Keep } else { Verdict::Drop }
    })
}

/// A get is never filtered, but one for an object that the shard's watches leave out is worth reporting.
async fn get_hidden(pod: &Pod, call: &mut Call, request: &RequestInfo) -> Outcome {
    let reply = forward::send_resource(pod, call, request).await?;
    // An operator goes on for a while with work that it had queued before a handover.
    let update = RequestInfo { verb: Verb::Update, ..request.clone() };
    let was_handed_over =
        pod.policy.charge().is_some_and(|it| it.custody().refuses(Some(&update), &update.name));
    if reply.status().is_success() && !was_handed_over {
        let identity = pod.policy.pod();
        pod.stuck.lock().reads.got(request, &identity.namespace, &identity.name);
    }
    Ok(reply)
}

/// No selector picks out the cluster-scoped objects of a shard. So they are listed, and the caller's
/// request is sent once for each, narrowed to its name: that needs no `delete` permission, and keeps the options.
async fn delete_each(
    pod: &Pod,
    call: &mut Call,
    request: &RequestInfo,
    shard: &Shard,
    view: View,
) -> Outcome {
    let mut pages = Pages::new(call, request, Some(view))?;
    loop {
        let objects = match pages.next(pod).await? {
            Page::Objects { objects, .. } => objects,
            Page::Failed(reply) => return Ok(reply),
            Page::End => return Ok(respond::success()),
        };
        let is_own = |name: &str| !shard.fences_writes() || shard.permission(request, name).is_granted();
        for (_, name) in objects.into_iter().filter(|(_, name)| is_own(name)) {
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

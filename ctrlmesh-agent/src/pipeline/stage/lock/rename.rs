//! Renames the leader lock on the way to the apiserver, and names it back on the way out.

use std::time::Instant;

use bytes::Bytes;
use ctrlmesh_policy::lock::LockNames;
use ctrlmesh_policy::lock::content::LockContent;
use ctrlmesh_policy::refusal::{Refusal, status_message};
use ctrlmesh_wire::body::rename;
use ctrlmesh_wire::filter::{FilterAction, FilterCallback};
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb};
use http::{Response, StatusCode, header};
use tracing::warn;

use crate::body;
use crate::call::{Call, CallResult, audit_id_in, read_whole, reply_encoding, unreadable};
use crate::leadership::SharedLeadership;
use crate::pipeline::relay::{RelayContext, filter, forward};

pub async fn send(
    leadership: &SharedLeadership,
    relay: &RelayContext<'_>,
    call: &mut Call,
    request: &RequestInfo,
    lock: &LockNames,
) -> CallResult {
    // One who asks by the new name, as kubectl does after a list, is answered under it.
    if call.object_name(request).await?.as_ref() == Some(&lock.renamed) {
        return forward::send_resource(relay, call, request).await;
    }
    redirect(call, request, lock).await?;
    let is_collection = matches!(request.verb, Verb::List | Verb::Watch);
    let reply = if is_collection {
        filter::send(relay, call, request, || reverse_lookup(lock.clone())).await?
    } else {
        call.send().await?
    };
    leadership.lock().observe(lock, request, reply.status().as_u16(), Instant::now());
    match reply.status() {
        StatusCode::FORBIDDEN => Err(forbidden(&read_whole(reply).await?, request, lock)),
        status if status.is_success() && !is_collection && !call.is_head() => {
            let reply = read_whole(reply).await?;
            if request.verb == Verb::Create
                && !request.is_lease()
                && reply_encoding(&reply)
                    .is_some_and(|it| LockContent::of(it, reply.body(), true) == LockContent::LockForLife)
            {
                leadership.lock().hold_for_life(lock);
            }
            Ok(restore(reply, lock)?.map(body::full))
        }
        _ => Ok(reply),
    }
}

async fn redirect(call: &mut Call, request: &RequestInfo, lock: &LockNames) -> Result<(), Refusal> {
    let uri = call.head.uri().clone();
    let mut query = QueryString::new(uri.query().unwrap_or_default());
    let path = lock.redirect(uri.path(), &mut query);
    call.set_target(&path, &query)?;
    call.head.headers_mut().remove(header::ACCEPT_ENCODING);

    if matches!(request.verb, Verb::Create | Verb::Update | Verb::Patch)
        && let Some(encoding) = call.encoding()
        && let Some(renamed) =
            rename(encoding, &call.body().await?, &lock.name, &lock.renamed).map_err(unreadable)?
    {
        call.set_body(renamed);
    }
    Ok(())
}

fn reverse_lookup(lock: LockNames) -> FilterCallback {
    Box::new(move |object| {
        if object.name == lock.renamed { FilterAction::Rename(lock.name.clone()) } else { FilterAction::Drop }
    })
}

fn restore(mut reply: Response<Bytes>, lock: &LockNames) -> Result<Response<Bytes>, Refusal> {
    let Some(encoding) = reply_encoding(&reply) else { return Ok(reply) };
    let restored = rename(encoding, reply.body(), &lock.renamed, &lock.name);
    if let Some(restored) = restored.map_err(|error| Refusal::Unfilterable(error.to_string()))? {
        reply.headers_mut().insert(header::CONTENT_LENGTH, restored.len().into());
        *reply.body_mut() = restored.into();
    }
    Ok(reply)
}

/// Many charts grant the lock by `resourceNames`, which the new name is not among.
fn forbidden(reply: &Response<Bytes>, request: &RequestInfo, lock: &LockNames) -> Refusal {
    let rule = lock.rule_for(request);
    warn!(
        lock = lock.renamed,
        namespace = request.namespace,
        missing_rule = rule,
        audit_id = audit_id_in(reply.headers()),
        "the leader lock is forbidden"
    );
    let said = reply_encoding(reply).and_then(|encoding| status_message(encoding, reply.body()));
    Refusal::LockForbidden { said: said.unwrap_or_else(|| "the apiserver forbids it".to_owned()), rule }
}

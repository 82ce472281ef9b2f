//! What the fence asks the apiserver, as the caller, about a write that may not be the shard's to make.

use bytes::Bytes;
use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::pod::PodIdentity;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::WriteAction;
use ctrlmesh_policy::stuck::WritePreview;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::Response;
use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use crate::call::lookup::{self, ObjectLookup};
use crate::call::pages::ListDetail;
use crate::call::{Call, ReplyWithoutSending, dry_run, unless_busy};

/// What a write would do.
pub enum WriteEffect {
    /// The write would fail or change nothing, with this answer.
    None(Response<Bytes>),
    /// The write would change the object that has this `resourceVersion`, or a dry run cannot tell.
    Changes(Option<String>),
}

/// Finds out by a dry run what `write` would do.
pub async fn effect_of(call: &mut Call, write: &RequestInfo) -> Result<WriteEffect, Refusal> {
    let Some(reply) = dry_run::try_copy(call, write).await? else { return Ok(WriteEffect::Changes(None)) };
    if !reply.status().is_success() {
        return Ok(WriteEffect::None(reply));
    }
    Ok(match write.verb {
        Verb::DeleteCollection if items(&reply).is_some_and(|items| items.is_empty()) => {
            WriteEffect::None(reply)
        }
        Verb::Create | Verb::DeleteCollection => WriteEffect::Changes(None),
        _ => {
            let stored = lookup::before_write(call, write).await?;
            let preview = WritePreview::new(stored.body(), reply.body());
            // A dry run of a delete returns the object as it is stored, unless it would only begin to terminate.
            let may_be_idle = write.verb != Verb::Delete || !metadata(&stored)["deletionTimestamp"].is_null();
            if may_be_idle && preview.is_some_and(|it| it.changes_nothing()) {
                WriteEffect::None(reply)
            } else {
                WriteEffect::Changes(metadata(&stored)["resourceVersion"].as_str().map(str::to_owned))
            }
        }
    })
}

/// Whether each object that `delete` is about has an owner reference.
pub async fn deletes_only_children(
    call: &mut Call,
    delete: &RequestInfo,
) -> Result<bool, ReplyWithoutSending> {
    if delete.verb != Verb::DeleteCollection {
        let found = lookup::object(call, delete, ListDetail::Metadata).await?;
        return Ok(matches!(found, ObjectLookup::Object(it) if !it.metadata.owner_references.is_empty()));
    }
    let is_child =
        |item: &Value| item["metadata"]["ownerReferences"].as_array().is_some_and(|it| !it.is_empty());
    let deleted = dry_run::try_copy(call, delete).await?.map(unless_busy).transpose()?;
    Ok(deleted.as_ref().and_then(items).is_some_and(|items| items.iter().all(is_child)))
}

/// Whether `write` is the caller's own dry run, or deletes a pod of the operator's own workload. A follower must be
/// able to do that when its leader holds a lock for life and has been evicted.
pub async fn is_exempt(pod: &PodIdentity, call: &mut Call, write: &RequestInfo) -> Result<bool, Refusal> {
    if dry_run::is_callers_own(call, write).await? {
        return Ok(true);
    }
    let is_beside = write.cluster.is_home() && write.namespace == pod.namespace;
    if !(is_beside && write.is("", "pods") && WriteAction::of(write) == WriteAction::Delete)
        || write.name.is_empty()
    {
        return Ok(false);
    }
    let Some(target) = get_pod(call, write).await? else { return Ok(false) };
    let own = get_pod(call, &RequestInfo { name: pod.name.clone(), ..write.clone() }).await?;
    Ok(own.unwrap_or_else(|| MeshedPod { identity: pod.clone(), ..MeshedPod::default() }).is_peer_of(&target))
}

async fn get_pod(call: &Call, request: &RequestInfo) -> Result<Option<MeshedPod>, Refusal> {
    let reply = lookup::before_write(call, request).await?;
    let metadata = serde_json::from_value(metadata(&reply)).ok().filter(|_| reply.status().is_success());
    Ok(metadata.map(|metadata| MeshedPod::read(&core::Pod { metadata, ..core::Pod::default() })))
}

/// Null if the reply holds no object.
fn metadata(reply: &Response<Bytes>) -> Value {
    field(reply, "metadata").unwrap_or_default()
}

/// `None` if the reply is no list.
fn items(reply: &Response<Bytes>) -> Option<Vec<Value>> {
    serde_json::from_value::<Option<Vec<Value>>>(field(reply, "items")?).ok().map(Option::unwrap_or_default)
}

fn field(reply: &Response<Bytes>, name: &str) -> Option<Value> {
    serde_json::from_slice::<Value>(reply.body()).ok()?.get_mut(name).map(Value::take)
}

//! The write fence: a pod makes only the writes that its shard may make, and that no handover forbids.
//!
//! Which shard may write what is decided by [`Shard::permission`]. This stage finds out what that needs to know of
//! the object, and gives a forbidden write that would change nothing its true answer.

use std::time::Instant;

use bytes::Bytes;
use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_policy::breaker::may_write;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::{Action, Denial, Permission, Shard, is_never_fenced};
use ctrlmesh_policy::stuck::Preview;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::{Response, StatusCode};
use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use super::call::Call;
use super::overwrite::SharedWrite;
use super::{dry_run, forward, handover};
use crate::body::{self, Body};
use crate::pod::Pod;
use crate::policy::InForce;

/// What the fence has made of a call that it does not refuse.
pub enum Admission<'a> {
    /// It goes on.
    Send {
        /// Set if a handover must wait for it to end.
        in_flight: Option<handover::Write<'a>>,
        /// Set if other shards may write its object too.
        shared: Option<Box<SharedWrite>>,
    },
    /// It is forbidden but harmless, and this is what the apiserver said to a dry run of it.
    Answered(Response<Body>),
}

const UNFENCED: Admission<'static> = Admission::Send { in_flight: None, shared: None };

pub async fn admit<'a>(
    pod: &'a Pod,
    policy: &InForce,
    call: &mut Call,
    request: Option<&'a RequestInfo>,
) -> Result<Admission<'a>, Refusal> {
    if !may_write(call.head.method().as_str(), request, call.upgrade.is_some())
        || request.is_some_and(is_never_fenced)
    {
        return Ok(UNFENCED);
    }
    let mut shared = None;
    if let Some((request, shard)) = request.zip(policy.shard.as_ref())
        // Most writes are in one of the shard's own namespaces, and need no closer look.
        && (request.namespace.is_empty() || shard.is_keyed_on_labels_alone() || shard.permission(request, &request.name) != Permission::Owner)
    {
        match Box::pin(check(pod, policy, shard, call, request)).await? {
            Checked::Permitted(write) => shared = write,
            Checked::Exempt => return Ok(UNFENCED),
            Checked::Harmless(reply) => return Ok(Admission::Answered(reply.map(body::full))),
        }
    }
    match (handover::admit(pod, policy, call, request).await, request) {
        (Err(Refusal::Fenced(_)), Some(request)) if Box::pin(is_exempt(pod, call, request)).await? => {
            Ok(UNFENCED)
        }
        (in_flight, _) => Ok(Admission::Send { in_flight: in_flight?, shared }),
    }
}

enum Checked {
    Permitted(Option<Box<SharedWrite>>),
    Exempt,
    Harmless(Response<Bytes>),
}

async fn check(
    pod: &Pod,
    policy: &InForce,
    shard: &Shard,
    call: &mut Call,
    request: &RequestInfo,
) -> Result<Checked, Refusal> {
    let Some(write) = call.unless_lock(request, policy, true).await? else { return Ok(Checked::Exempt) };
    let has_other_owners =
        || shard.is_keyed_on_labels_alone() && shard.view(&write).is_shared(&write.namespace, &write.name);
    let denial = match shard.permission(&write, &write.name) {
        Permission::Owner if !has_other_owners() => return Ok(Checked::Permitted(None)),
        Permission::Owner | Permission::AnyShard => {
            return Ok(Checked::Permitted(SharedWrite::observe(pod, call, &write).await?));
        }
        Permission::OwnerIfChild
            if !shard.fences_writes() || deletes_only_children(pod, call, &write).await? =>
        {
            pod.stuck.lock().refusals.resolve(&write);
            return Ok(Checked::Permitted(None));
        }
        Permission::OwnerIfChild => Denial::Undeletable,
        Permission::Denied(denial) => denial,
    };
    if is_exempt(pod, call, &write).await? {
        return Ok(Checked::Exempt);
    }
    if !shard.fences_writes() {
        pod.metrics.count_write_outside_shard(request);
        return Ok(Checked::Permitted(SharedWrite::observe(pod, call, &write).await?));
    }
    // Operators make sure of a Namespace by creating it, whether or not they watch Namespaces.
    let is_visible = denial != Denial::Hidden || write.is("", "namespaces") && write.verb == Verb::Create;
    let version = match if is_visible { try_out(pod, call, &write).await? } else { Effect::Changes(None) } {
        Effect::None(reply) => {
            // A conflict or an outage says nothing of whether the operator still wants the write.
            let status = reply.status();
            if status.is_success() || status == StatusCode::NOT_FOUND || write.verb == Verb::Create {
                pod.stuck.lock().refusals.resolve(&write);
            }
            return Ok(Checked::Harmless(reply));
        }
        Effect::Changes(version) => version,
    };
    pod.metrics.count_write_outside_shard(request);
    let delay = pod.stuck.lock().refusals.record(&write, denial, version, Instant::now());
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    Err(denial.refusal(&write, shard.name()))
}

/// What a write would do.
enum Effect {
    /// It would fail or change nothing, with this answer.
    None(Response<Bytes>),
    /// It would change the object that has this `resourceVersion`, or there is no telling.
    Changes(Option<String>),
}

async fn try_out(pod: &Pod, call: &mut Call, write: &RequestInfo) -> Result<Effect, Refusal> {
    let Some(reply) = dry_run::try_copy(pod, call, write).await? else { return Ok(Effect::Changes(None)) };
    if !reply.status().is_success() {
        return Ok(Effect::None(reply));
    }
    Ok(match write.verb {
        Verb::DeleteCollection if items(&reply).is_some_and(|items| items.is_empty()) => Effect::None(reply),
        Verb::Create | Verb::DeleteCollection => Effect::Changes(None),
        _ => {
            let stored = forward::get_object(pod, call, write).await?;
            let preview = Preview::new(stored.body(), reply.body());
            // A dry run of a delete returns the object as it is stored, unless it would only begin to terminate.
            let may_be_idle = write.verb != Verb::Delete || !metadata(&stored)["deletionTimestamp"].is_null();
            if may_be_idle && preview.is_some_and(|it| it.changes_nothing()) {
                Effect::None(reply)
            } else {
                Effect::Changes(metadata(&stored)["resourceVersion"].as_str().map(str::to_owned))
            }
        }
    })
}

/// Whether each object that `delete` is about has an owner reference.
async fn deletes_only_children(pod: &Pod, call: &mut Call, delete: &RequestInfo) -> Result<bool, Refusal> {
    let is_child = |metadata: &Value| metadata["ownerReferences"].as_array().is_some_and(|it| !it.is_empty());
    if delete.verb != Verb::DeleteCollection {
        return Ok(is_child(&metadata(&forward::get_object(pod, call, delete).await?)));
    }
    let items = dry_run::try_copy(pod, call, delete).await?.as_ref().and_then(items);
    Ok(items.is_some_and(|items| items.iter().all(|it| is_child(&it["metadata"]))))
}

/// Whether `write` is the caller's own dry run, or deletes a pod of the operator's own workload. A follower must be
/// able to do that when its leader holds a lock for life and has been evicted.
async fn is_exempt(pod: &Pod, call: &mut Call, write: &RequestInfo) -> Result<bool, Refusal> {
    if dry_run::is_callers_own(pod, call, write).await? {
        return Ok(true);
    }
    let identity = pod.policy.pod();
    let is_beside = write.cluster.is_empty() && write.namespace == identity.namespace;
    if !(is_beside && write.is("", "pods") && Action::of(write) == Action::Delete) || write.name.is_empty() {
        return Ok(false);
    }
    let Some(target) = get_pod(pod, call, write).await? else { return Ok(false) };
    let own = get_pod(pod, call, &RequestInfo { name: identity.name.clone(), ..write.clone() }).await?;
    Ok(own.unwrap_or_else(|| MeshedPod { identity, ..MeshedPod::default() }).is_peer_of(&target))
}

async fn get_pod(pod: &Pod, call: &Call, request: &RequestInfo) -> Result<Option<MeshedPod>, Refusal> {
    let reply = forward::get_object(pod, call, request).await?;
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

//! Records what a shadow's write would do, by comparing its dry run with the stored object.

use std::time::Instant;

use bytes::Bytes;
use ctrlmesh_plan::record::{DryRunResult, WriteEffects};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Response};
use serde_json::Value;

use super::context::{PlanStage, StageResult};
use crate::body;
use crate::call::{Call, ReplyWithoutSending, controllers, dry_run, lookup, read_whole};

/// How often the get and the dry run are tried again, if someone changes the object between them.
const RETRIES: usize = 3;

/// `named` is `request` with a create's name filled in.
pub async fn record(
    stage: &PlanStage<'_>,
    call: &mut Call,
    request: &RequestInfo,
    named: &RequestInfo,
) -> StageResult {
    let mut copy = call.duplicate().await?;
    // Clients decode by the reply's type. So unless one wants the metadata alone, one dry run in JSON serves both it
    // and the recording.
    let shares_reply =
        request.verb != Verb::DeleteCollection && !call.header(ACCEPT).is_some_and(|it| it.contains("as="));
    if shares_reply {
        call.head.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
    }
    // A real operator would not repeat a write that has been applied, so a repeat is not charged to the breakers.
    let is_repeat = shares_reply && stage.recorder.lock().has_admitted(named);
    let send = async {
        match is_repeat {
            true => Ok(try_copy(call, request).await?),
            false => Ok(read_whole(stage.others.run(call, Some(request)).await?).await?),
        }
    };
    let (stored, result): (_, Result<_, ReplyWithoutSending>) =
        tokio::join!(lookup::whole_object(&copy, named), send);

    let refusal = match &result {
        Err(ReplyWithoutSending::Refused(refusal)) => Some(refusal),
        _ => None,
    };
    let reply = result.as_ref().ok().filter(|_| shares_reply).cloned();
    let effects = match refusal {
        Some(Refusal::Unreachable(why) | Refusal::Interrupted(why)) => Err(Refusal::Unreachable(why.clone())),
        _ => effects(stage, &mut copy, named, stored, reply, refusal).await,
    };
    let effects = effects.unwrap_or_else(|why| WriteEffects::Unknown(why.to_string()));
    let is_admitted = result.as_ref().is_ok_and(|reply| reply.status().is_success());
    let query = copy.query();
    let whole_writer = match request.verb {
        Verb::Update => Some("".into()),
        _ => query
            .first("fieldManager")
            .filter(|_| copy.header(CONTENT_TYPE).is_some_and(|it| it.contains("apply-patch"))),
    };
    stage.recorder.lock().write(named, whole_writer.as_deref(), effects, is_admitted, Instant::now());
    result.map(|reply| reply.map(body::full))
}

/// What `write` would do. `reply` is its dry run in JSON, if the other stages have made one.
async fn effects(
    stage: &PlanStage<'_>,
    copy: &mut Call,
    write: &RequestInfo,
    mut stored: Result<Option<Value>, Refusal>,
    mut reply: Option<Response<Bytes>>,
    refusal: Option<&Refusal>,
) -> Result<WriteEffects, Refusal> {
    let mut retries = 0..RETRIES;
    let mut effects = loop {
        let answer = match reply.take() {
            Some(reply) => reply,
            None => try_copy(copy, write).await?,
        };
        let (code, reply) =
            (answer.status().as_u16(), serde_json::from_slice(answer.body()).unwrap_or_default());
        let result = DryRunResult { request: write, stored: stored?, code, reply, refusal };
        if !result.has_raced() || retries.next().is_none() {
            break result.effects(&stage.policy.pod.name);
        }
        stored = lookup::whole_object(copy, write).await;
    };
    // The shard stage narrows a deletecollection to the shard's own objects.
    if let (Verb::DeleteCollection, Some(shard), WriteEffects::Known(writes), None) =
        (write.verb, &stage.policy.shard, &mut effects, refusal)
        && shard.fences_writes()
        && shard.is_owned_by_name(write)
    {
        for deleted in std::mem::take(writes) {
            let is_own = async {
                let object = RequestInfo { name: deleted.object.name.clone(), ..write.clone() };
                let owner = controllers::stored(copy, shard, &object).await?.and_then(|it| it.owner());
                controllers::may_write(copy, shard, write, &object.name, owner).await
            };
            if is_own.await.map_err(ReplyWithoutSending::into_refusal)? {
                writes.push(deleted);
            }
        }
    }
    Ok(effects)
}

async fn try_copy(call: &mut Call, request: &RequestInfo) -> Result<Response<Bytes>, Refusal> {
    let reply = dry_run::try_copy(call, request).await?;
    reply.ok_or_else(|| Refusal::BadRequest("it cannot be made a dry run".to_owned()))
}

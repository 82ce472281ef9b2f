//! Finds the name that decides which shard may make a write under `by: Object`.

use ctrlmesh_policy::breaker::StoredObject;
use ctrlmesh_policy::shard::Shard;
use ctrlmesh_wire::body::metadata;
use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::request::{RequestInfo, Verb};

use crate::call::controllers::{stored, top_name};
use crate::call::{Call, ReplyWithoutSending, dry_run, unreadable};

/// The name at the top of the chain of controllers of `write`'s object. `write` must have a create's name filled in.
pub async fn deciding_name(
    shard: &Shard,
    call: &mut Call,
    write: &RequestInfo,
) -> Result<String, ReplyWithoutSending> {
    let is_of_whole_object = write.subresource.is_empty();
    if write.verb == Verb::Create && is_of_whole_object {
        let body = call.body().await?;
        let owner = call.encoding().map(|encoding| metadata::owner(encoding, &body));
        return top_name(call, shard, write, owner.transpose().map_err(unreadable)?.flatten()).await;
    }
    let found = stored(call, shard, write).await?;
    let owner = found.as_ref().and_then(|it| it.owner());
    let has_controller = owner.as_ref().is_some_and(OwnerRef::is_controller);
    let name = top_name(call, shard, write, owner).await?;

    // An apply may create the object, and any edit may adopt it. Either is for the new controller's shard to make.
    let may_set_owner = matches!(write.verb, Verb::Update | Verb::Patch) && is_of_whole_object;
    let is_own = found.is_some() && shard.permission(write, &name).is_granted();
    if !may_set_owner || has_controller || is_own {
        return Ok(name);
    }
    let reply = dry_run::try_copy(call, write).await?.filter(|reply| reply.status().is_success());
    match reply.and_then(|reply| serde_json::from_slice::<StoredObject>(reply.body()).ok()?.owner()) {
        // Only a controller takes an object from the owner that it has.
        Some(new) if new.is_controller() || found.as_ref().is_none_or(|it| it.owner().is_none()) => {
            top_name(call, shard, write, Some(new)).await
        }
        _ => Ok(name),
    }
}

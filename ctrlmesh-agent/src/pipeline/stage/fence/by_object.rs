//! Finds out whose a write is under `by: Object`, which the request alone may not show.

use ctrlmesh_policy::breaker::StoredObject;
use ctrlmesh_policy::shard::{Shard, WriteDenial, WritePermission};
use ctrlmesh_wire::body::metadata;
use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::request::{RequestInfo, Verb};

use crate::call::controllers::{may_write, stored, top_name};
use crate::call::pages::{ListDetail, ListPager};
use crate::call::{Call, ReplyWithoutSending, dry_run, unreadable};

/// Whether `shard` may make `write`, which must have a create's name filled in. It sets the call's `top_name`.
pub async fn permission(
    shard: &Shard,
    call: &mut Call,
    write: &RequestInfo,
) -> Result<WritePermission, ReplyWithoutSending> {
    let name = match shard.needs_controllers(write) {
        true => deciding_name(shard, call, write).await?,
        false => write.name.clone(),
    };
    let permission = shard.permission(write, &name);
    call.top_name = shard.is_by_object().then_some(name);
    let is_of_many = write.verb == Verb::DeleteCollection && !write.namespace.is_empty();
    if is_of_many && shard.is_owned_by_name(write) && reaches_anothers(shard, call, write).await? {
        return Ok(WritePermission::Denied(WriteDenial::OtherBucket));
    }
    Ok(permission)
}

/// The name at the top of the chain of controllers of `write`'s object.
async fn deciding_name(
    shard: &Shard,
    call: &mut Call,
    write: &RequestInfo,
) -> Result<String, ReplyWithoutSending> {
    let mut owner = match (write.verb, write.subresource.as_str()) {
        (Verb::Create, "") => None,
        _ => stored(call, shard, write).await?.and_then(|it| it.owner()),
    };
    // To create or adopt an object is for its new owner's shard. Only a controller takes it from another owner.
    if !owner.as_ref().is_some_and(OwnerRef::is_controller) {
        owner = OwnerRef::main(owner.into_iter().chain(written_owner(call, write).await?));
    }
    top_name(call, shard, write, owner).await
}

/// The owner that `write` gives its object, if it may give any.
async fn written_owner(
    call: &mut Call,
    write: &RequestInfo,
) -> Result<Option<OwnerRef>, ReplyWithoutSending> {
    const FIELD: &[u8] = b"ownerReferences";
    match (write.verb, write.subresource.as_str(), call.encoding()) {
        (Verb::Create | Verb::Update, "", Some(encoding)) => {
            Ok(metadata::owner(encoding, &call.body().await?).map_err(unreadable)?)
        }
        (Verb::Patch, "", _) if call.body().await?.windows(FIELD.len()).any(|it| it == FIELD) => {
            match dry_run::try_copy(call, write).await? {
                // The write itself might succeed, and adopt the object for another shard.
                Some(reply) if !reply.status().is_success() => {
                    Err(ReplyWithoutSending::Answered(Box::new(reply)))
                }
                reply => {
                    Ok(reply.and_then(|it| serde_json::from_slice::<StoredObject>(it.body()).ok()?.owner()))
                }
            }
        }
        _ => Ok(None),
    }
}

/// Whether `delete`, a `deletecollection`, is for an object that the shard sees and another owns. To leave that out
/// would tell the operator that it has gone.
async fn reaches_anothers(
    shard: &Shard,
    call: &Call,
    delete: &RequestInfo,
) -> Result<bool, ReplyWithoutSending> {
    let mut pages = ListPager::new(call, Some(shard.view(delete)), ListDetail::Metadata)?;
    while let Some(objects) = pages.next_or_error_reply().await? {
        for object in objects {
            if !may_write(call, shard, delete, &object.metadata.name, object.owner()).await? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

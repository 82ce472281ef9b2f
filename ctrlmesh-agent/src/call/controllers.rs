//! Follows an object's chain of controllers, as the caller, to the name that decides its shard under `by: Object`.
//!
//! Nothing is cached, since an object may be adopted or orphaned at any time.

use ctrlmesh_policy::breaker::StoredObject;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::{ObjectPlacement, Shard};
use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::request::RequestInfo;

use super::lookup::{self, ObjectLookup};
use super::pages::ListDetail;
use super::{Call, ReplyWithoutSending, discovery};

/// Owner references can form a loop.
const MAX_CHAIN: usize = 16;

/// The name at the top of the chain of `object`, which has this `owner`. A chain ends at a controller that does not
/// exist or is cluster-scoped.
pub async fn top_name(
    call: &Call,
    shard: &Shard,
    object: &RequestInfo,
    mut owner: Option<OwnerRef>,
) -> Result<String, ReplyWithoutSending> {
    let mut object = object.clone();
    for _ in 0..MAX_CHAIN {
        let controller = match (shard.placement(&object, owner.as_ref()), owner) {
            (ObjectPlacement::ByController, Some(controller)) => return Ok(controller.name),
            (ObjectPlacement::ByChain, Some(controller)) => controller,
            _ => return Ok(object.name),
        };
        let Some(parent) = discovery::owner_of(call, &object, &controller).await? else {
            return Ok(controller.name);
        };
        owner = stored(call, shard, &parent).await?.and_then(|it| it.owner());
        object = parent;
    }
    Err(unknown_owner(&format!("its chain of controllers is a loop, or longer than {MAX_CHAIN}")))
}

/// The metadata of `object`. `None` if it does not exist, or if nothing but its name counts.
pub async fn stored(
    call: &Call,
    shard: &Shard,
    object: &RequestInfo,
) -> Result<Option<Box<StoredObject>>, ReplyWithoutSending> {
    if shard.is_top_level(object) {
        return Ok(None);
    }
    match lookup::object(call, object, ListDetail::Metadata).await? {
        ObjectLookup::Object(found) => Ok(Some(found)),
        ObjectLookup::Absent => Ok(None),
        ObjectLookup::Unknown(why) => Err(unknown_owner(&why)),
    }
}

/// Whether `shard` may make `write`, which is for a whole collection, to its object `name` that has this `owner`.
pub async fn may_write(
    call: &Call,
    shard: &Shard,
    write: &RequestInfo,
    name: &str,
    owner: Option<OwnerRef>,
) -> Result<bool, ReplyWithoutSending> {
    let object = RequestInfo { name: name.to_owned(), ..write.clone() };
    Ok(shard.permission(write, &top_name(call, shard, &object, owner).await?).is_granted())
}

fn unknown_owner(why: &str) -> ReplyWithoutSending {
    let message = format!("its shard is that of its controllers, which cannot be looked up: {why}");
    Refusal::NotPermitted { message, is_routine: false }.into()
}

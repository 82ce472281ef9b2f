//! What one shard's fence does with a write.

use ctrlmesh_policy::shard::{Shard, WriteDenial, WritePermission};
use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::result::{ShardVisibility, WriteVerdict};

/// The verdict on `write`, and a sentence that says it. `name` decides its owner, and `seen` is how many of its
/// objects the shard's keys admit.
pub(super) fn verdict(
    shard: &Shard,
    write: &RequestInfo,
    name: &str,
    seen: ShardVisibility,
) -> (WriteVerdict, &'static str) {
    let is_collection = write.verb == Verb::DeleteCollection;
    let is_any_object = shard.has_no_one_owner(write, name);
    match shard.permission(write, name) {
        // A `deletecollection` never reaches objects that the shard does not see, whatever `fenceWrites` says.
        _ if is_collection && seen == ShardVisibility::None => (WriteVerdict::Refused, "it is refused"),
        _ if is_collection
            && !write.namespace.is_empty()
            && shard.fences_writes()
            && shard.is_owned_by_name(write) =>
        {
            (
                WriteVerdict::DependsOnName,
                "only the shard's objects are deleted, and it is refused if the shard sees others among them",
            )
        }
        _ if is_collection && seen == ShardVisibility::Some => {
            (WriteVerdict::DependsOnName, "only the shard's objects are deleted")
        }
        WritePermission::AnyShard => (WriteVerdict::Allowed, "every shard may make this write"),
        WritePermission::Denied(_) if !shard.fences_writes() => (
            WriteVerdict::Allowed,
            "it is not this shard's to make, but passes and is counted (fenceWrites: false)",
        ),
        _ if !shard.fences_writes() => (WriteVerdict::Allowed, PASSES),
        WritePermission::Denied(WriteDenial::Hidden) if !write.namespace.is_empty() => {
            (WriteVerdict::Refused, OUTSIDE)
        }
        WritePermission::Owner
        | WritePermission::OwnerIfChild
        | WritePermission::Denied(WriteDenial::Hidden | WriteDenial::OtherBucket)
            if is_any_object =>
        {
            (WriteVerdict::DependsOnName, "it passes for the objects whose names are this shard's")
        }
        WritePermission::Owner => (WriteVerdict::Allowed, PASSES),
        WritePermission::OwnerIfChild => (
            WriteVerdict::AllowedIfChild,
            "it passes if the object has an owner reference; otherwise no shard may delete it",
        ),
        WritePermission::Denied(WriteDenial::Hidden) => (WriteVerdict::Refused, OUTSIDE),
        WritePermission::Denied(WriteDenial::NotOwner | WriteDenial::OtherBucket) => {
            (WriteVerdict::Refused, "it is not the owner, so this is refused unless it changes nothing")
        }
        WritePermission::Denied(WriteDenial::Undeletable) => (
            WriteVerdict::Refused,
            "no shard may delete it, unless spec.shared lists it with allow: [Delete]",
        ),
    }
}

const OUTSIDE: &str = "a write outside the shard is refused (fenceWrites)";

/// What is said of a request that sharding does not affect.
pub(super) const PASSES: &str = "sharding lets it pass";

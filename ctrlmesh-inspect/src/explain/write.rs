//! What one shard's fence does with a write.

use ctrlmesh_policy::shard::{Denial, Permission, Shard};
use ctrlmesh_wire::request::{RequestInfo, Verb};

use super::result::{ShardVisibility, WriteVerdict};

/// The verdict on `write`, and a sentence that says it. `seen` is how many of its objects the shard's keys admit.
pub(super) fn verdict(
    shard: &Shard,
    write: &RequestInfo,
    seen: ShardVisibility,
) -> (WriteVerdict, &'static str) {
    let is_collection = write.verb == Verb::DeleteCollection;
    let is_any_object = write.namespace.is_empty() && write.name.is_empty();
    match shard.permission(write, &write.name) {
        // A `deletecollection` never reaches objects that the shard does not see, whatever `fenceWrites` says.
        _ if is_collection && seen == ShardVisibility::None => (WriteVerdict::Refused, "it is refused"),
        _ if is_collection && seen == ShardVisibility::Some => {
            (WriteVerdict::DependsOnName, "only the shard's objects are deleted")
        }
        Permission::AnyShard => (WriteVerdict::Allowed, "every shard may make this write"),
        Permission::Denied(_) if !shard.fences_writes() => (
            WriteVerdict::Allowed,
            "it is not this shard's to make, but passes and is counted (fenceWrites: false)",
        ),
        _ if !shard.fences_writes() => (WriteVerdict::Allowed, PASSES),
        Permission::Owner | Permission::OwnerIfChild | Permission::Denied(Denial::Hidden)
            if is_any_object =>
        {
            (WriteVerdict::DependsOnName, "it passes for the objects whose names are this shard's")
        }
        Permission::Owner => (WriteVerdict::Allowed, PASSES),
        Permission::OwnerIfChild => (
            WriteVerdict::AllowedIfChild,
            "it passes if the object has an owner reference; otherwise no shard may delete it",
        ),
        Permission::Denied(Denial::Hidden) => {
            (WriteVerdict::Refused, "a write outside the shard is refused (fenceWrites)")
        }
        Permission::Denied(Denial::NotOwner) => {
            (WriteVerdict::Refused, "it is not the owner, so this is refused unless it changes nothing")
        }
        Permission::Denied(Denial::Undeletable) => (
            WriteVerdict::Refused,
            "no shard may delete it, unless spec.shared lists it with allow: [Delete]",
        ),
    }
}

/// What is said of a request that sharding does not affect.
pub(super) const PASSES: &str = "sharding lets it pass";

//! What one shard's fence does with a write.

use ctrlmesh_policy::shard::{Denial, Permission, Shard};
use ctrlmesh_wire::request::{RequestInfo, Verb};
use serde::Serialize;

use super::{PASSES, Share};

/// What the fence does with a write that would change something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum WriteVerdict {
    /// The write passes.
    Allowed,
    /// The write passes if the object has an owner reference.
    AllowedIfChild,
    /// The write passes for the objects whose names belong to the shard.
    DependsOnName,
    /// The write is refused.
    Refused,
}

/// The verdict on `write`, and a sentence that says it. `seen` is how many of its objects the shard's keys admit.
pub(super) fn judge(shard: &Shard, write: &RequestInfo, seen: Share) -> (WriteVerdict, &'static str) {
    let is_collection = write.verb == Verb::DeleteCollection;
    let is_any_object = write.namespace.is_empty() && write.name.is_empty();
    match shard.permission(write, &write.name) {
        // A `deletecollection` never reaches objects that the shard does not see, whatever `fenceWrites` says.
        _ if is_collection && seen == Share::None => (WriteVerdict::Refused, "it is refused"),
        _ if is_collection && seen == Share::Some => {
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

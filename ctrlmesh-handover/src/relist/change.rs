//! A change of shard that the informers must catch up with, and which lists and watches it affects.

use std::time::Instant;

use ctrlmesh_policy::shard::{HeldShard, Shard, ShardView};
use ctrlmesh_wire::request::RequestInfo;

use super::min_versions::MinResourceVersions;

/// The change of shard in one handover, or in several in a row.
pub struct ShardChange {
    /// The shards that a cache may still show, oldest first.
    pub from: Vec<FormerShard>,
    pub to: (HeldShard, Shard),
    /// The oldest version of each resource that is not expired.
    pub min_resource_versions: MinResourceVersions,
    pub phase: RelistPhase,
}

/// A shard that the pod has left, and that an informer's cache may still show.
pub struct FormerShard {
    pub held: HeldShard,
    pub shard: Shard,
    /// When the last known informer relisted after the pod left this shard. `None` until then.
    pub relisted_at: Option<Instant>,
}

/// How far the informers have come after a change of shard.
#[derive(Clone, Copy)]
pub enum RelistPhase {
    /// Entered when the shard changes. Writes to what the pod has gained are refused. It ends when every known informer
    /// has relisted or timed out and, with `has_unknown_informers`, when those that only an earlier agent process has
    /// seen have had time to come back.
    Relisting { has_unknown_informers: bool, caches_synced_at: Option<Instant> },
    /// Entered when the informers have relisted. Writes pass, and old versions are still expired for
    /// [`super::EXPIRY_PERIOD`]. Then the change is forgotten.
    Done,
}

/// Whether a list or watch may show other objects in one shard than in the other.
pub fn differ(one: &Shard, other: &Shard, request: &RequestInfo) -> bool {
    let views = [one.view(request), other.view(request)];
    let [filtered, other_filtered] = views.each_ref().map(ShardView::has_foreign_objects);
    // One namespace is in a shard or it is not, unless its objects are divided.
    let keys_differ =
        if request.namespace.is_empty() { filtered || other_filtered } else { filtered != other_filtered };
    keys_differ
        || views[0].object_division() != views[1].object_division()
        || views[0].label_selector() != views[1].label_selector()
}

/// Whether a watch can show objects that `shard` has gained. One on a single namespace outside the shard cannot.
pub fn can_show_gains(shard: &Shard, request: &RequestInfo) -> bool {
    !shard.view(request).is_of_foreign_namespace()
}

//! Decides on each object of a list or watch that can reach other shards' objects.

use std::sync::Arc;

use ctrlmesh_policy::shard::{ShardView, ShownEntry};
use ctrlmesh_wire::filter::{FilterAction, ObjectRef};

use crate::shown_objects::ShownObjects;

/// Keeps what a view sees, and what the pod has been shown before it changed owner.
#[derive(Clone)]
pub struct ObjectFilter {
    pub view: ShardView,
    /// Set if an object's owner can decide its shard, with the view's division.
    shown: Option<(Arc<ShownObjects>, u64)>,
}

impl ObjectFilter {
    pub fn new(view: ShardView, shown: &Arc<ShownObjects>) -> Self {
        let division = view.object_division().filter(|_| view.depends_on_owners());
        Self { shown: division.map(|division| (shown.clone(), division)), view }
    }

    pub fn action(&self, object: ObjectRef<'_>) -> FilterAction {
        let ObjectRef { namespace, name, details } = object;
        let is_kept = match (&self.shown, details) {
            (Some((shown, division)), Some(details)) => {
                let is_seen = self.view.sees_object(namespace, name, details.owner.as_ref());
                shown.shows(ShownEntry::new(&details.uid, *division), is_seen, details.is_deleted)
            }
            (Some(_), None) if !namespace.is_empty() && self.view.sees(namespace, name) => {
                return FilterAction::ReadDetails;
            }
            _ => self.view.sees_object(namespace, name, None),
        };
        if is_kept { FilterAction::Keep } else { FilterAction::Drop }
    }
}

//! `filter: Labels`: the labels that the manager keeps on users' objects, so that the apiserver can filter.
//!
//! They are a function of the namespace's name alone, so no change of shards touches them. A missing label is
//! harmless, since agents select by what is foreign. Only a wrong one could hide an object from its owner. So
//! agents rely on a resource's labels only once the [`Ledger`] has seen them all right, and from then on the
//! [`webhooks`] let no wrong one in.

mod ledger;
mod progress;
#[cfg(test)]
mod tests;
mod webhooks;

use std::collections::BTreeMap;

use ctrlmesh_api::hash::namespace_labels;
use ctrlmesh_wire::selector::Labels;
use serde_json::{Value, json};

pub use ledger::{CONFIGURATION, Ledger, Pass, Stage};
pub(crate) use progress::status_of;
pub use progress::{Labelling, Progress};
pub use webhooks::{LABEL_PATH, UNLABEL_PATH, admit};

/// Whether a resource's objects should have ctrlmesh's labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Each object should have the labels that are computed from its namespace.
    Labelled,
    /// No object should have any of ctrlmesh's labels.
    Unlabelled,
}

impl Goal {
    /// The labels to set, and with `None` to remove, on an object of `namespace` that has `labels`.
    fn changes(self, namespace: &str, labels: &Labels) -> BTreeMap<String, Option<String>> {
        let wanted = namespace_labels(namespace)
            .into_iter()
            .map(|(key, value)| (key, (self == Self::Labelled).then_some(value)));
        wanted.filter(|(key, value)| labels.get(key) != value.as_ref()).collect()
    }

    /// The merge patch for an object of `namespace` that has `labels`, if it needs one. The patch is right even if
    /// the object has been written meanwhile.
    pub fn patch(self, namespace: &str, labels: &Labels) -> Option<Value> {
        let changes = self.changes(namespace, labels);
        (!changes.is_empty()).then(|| json!({"metadata": {"labels": changes}}))
    }
}

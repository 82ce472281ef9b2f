//! Whether an object should have ctrlmesh's labels, and the changes that bring it there.

use std::collections::BTreeMap;

use ctrlmesh_api::hash::namespace_labels;
use ctrlmesh_wire::selector::Labels;
use serde_json::{Value, json};

/// Whether a resource's objects should have ctrlmesh's labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DesiredLabelState {
    /// Each object should have the labels that are computed from its namespace.
    Labelled,
    /// No object should have any of ctrlmesh's labels.
    Unlabelled,
}

impl DesiredLabelState {
    /// The labels to set, and with `None` to remove, on an object of `namespace` that has `labels`.
    pub(super) fn changes(self, namespace: &str, labels: &Labels) -> BTreeMap<String, Option<String>> {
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

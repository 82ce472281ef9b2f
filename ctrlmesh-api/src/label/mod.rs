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

use std::collections::{BTreeMap, BTreeSet};

pub use ledger::{CONFIGURATION, Ledger, Pass, Stage};
pub use progress::{Labelling, Progress};
use serde_json::{Value, json};
pub use webhooks::{LABEL_PATH, UNLABEL_PATH, admit};

use crate::check::targets;
use crate::plan;
use crate::resource::names::{ANY, Target, builtin};
use crate::resource::{FilterMode, Limit, ShardingConfigSpec, keys};
use crate::selector::{Labels, is_dns_subdomain};

/// The namespace is never selected on. It shows whether the other two were copied from elsewhere.
const KEYS: [&str; 3] = [keys::NAMESPACE, keys::SHARD_HASH, keys::BUCKET];

/// The labels of an object in `namespace`.
pub fn of(namespace: &str) -> Labels {
    let values =
        [namespace.to_owned(), plan::shard_hash(namespace).to_string(), plan::bucket(namespace).to_string()];
    KEYS.map(str::to_owned).into_iter().zip(values).collect()
}

/// What a resource's objects should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Their namespace's labels.
    Labelled,
    /// None of ours.
    Unlabelled,
}

impl Goal {
    /// The labels to set, and with `None` to remove, on an object of `namespace` that has `labels`.
    fn changes(self, namespace: &str, labels: &Labels) -> BTreeMap<String, Option<String>> {
        let wanted =
            of(namespace).into_iter().map(|(key, value)| (key, (self == Self::Labelled).then_some(value)));
        wanted.filter(|(key, value)| labels.get(key) != value.as_ref()).collect()
    }

    /// The merge patch for such an object, if it needs one. It is right whatever has been written meanwhile.
    pub fn patch(self, namespace: &str, labels: &Labels) -> Option<Value> {
        let changes = self.changes(namespace, labels);
        (!changes.is_empty()).then(|| json!({"metadata": {"labels": changes}}))
    }
}

/// A resource, which is spelled as kubectl does: `pods`, `deployments.apps`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct GroupResource {
    /// Its API group; empty for the core group.
    pub group: String,
    /// Its plural name.
    pub plural: String,
}

impl std::str::FromStr for GroupResource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !is_dns_subdomain(text) {
            return Err(format!(
                "{text:?} is no resource; give its plural and group, as in deployments.apps"
            ));
        }
        let (plural, group) = text.split_once('.').unwrap_or((text, ""));
        Ok(Self { group: group.to_owned(), plural: plural.to_owned() })
    }
}

impl TryFrom<String> for GroupResource {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl std::fmt::Display for GroupResource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.plural, self.group)
    }
}

impl From<GroupResource> for String {
    fn from(resource: GroupResource) -> Self {
        resource.to_string()
    }
}

impl GroupResource {
    pub(crate) fn is(&self, target: &Target) -> bool {
        self.plural == target.resource && (target.group == ANY || target.group == self.group)
    }
}

impl ShardingConfigSpec {
    /// The resources that it asks to have labelled: those that its limits name, unless they are in no namespace.
    pub fn to_label(&self) -> BTreeSet<Target> {
        let limits: &[Limit] = match &self.root {
            _ if self.filter != FilterMode::Labels => &[],
            Some(root) if root.disable => &[],
            Some(root) => &root.resource_selector,
            None => &self.limits,
        };
        let is_homeless = |target: &Target| {
            let is_it = |it: &builtin::Builtin| {
                it.plural == target.resource && [ANY, it.group].contains(&&*target.group)
            };
            builtin::resources().any(|it| is_it(&it) && !it.is_namespaced())
        };
        limits.iter().flat_map(targets).filter(|it| it.resource != ANY && !is_homeless(it)).collect()
    }

    /// Whether it asks to have `resource` labelled.
    pub fn labels(&self, resource: &GroupResource) -> bool {
        self.to_label().iter().any(|target| resource.is(target))
    }
}

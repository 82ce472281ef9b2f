//! One piece of stuck work, as an agent reports it.

use ctrlmesh_wire::request::{RequestInfo, Verb};
use serde::{Deserialize, Serialize};

/// One piece of an operator's work that sharding keeps from finishing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StuckWork {
    /// What kind of trouble it is.
    pub reason: StuckReason,
    /// The object's API group.
    pub group: String,
    /// The object's resource.
    pub resource: String,
    /// What is wrong, with the object's name. It is the same in every shard that has this trouble.
    pub problem: String,
    /// What to change.
    pub advice: String,
}

/// A kind of trouble. Its name is a condition's reason, an Event's, and a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StuckReason {
    /// The fence has refused the same write for a minute.
    WriteRefused,
    /// The operator keeps undoing what another writer does to a shared object. That is a fault of sharding only if
    /// another shard reports the same.
    Overwritten,
    /// The operator gets an object by name, and its watch of that resource leaves the object out.
    ReadNotWatched,
    /// A limit hides cluster-scoped objects, which objects in this shard may refer to.
    ClusterScopedHidden,
}

impl StuckReason {
    /// The reason as conditions, Events and metrics spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::WriteRefused => "WriteRefused",
            Self::Overwritten => "Overwritten",
            Self::ReadNotWatched => "ReadNotWatched",
            Self::ClusterScopedHidden => "ClusterScopedHidden",
        }
    }

    pub(super) fn of(self, request: &RequestInfo, problem: String, advice: String) -> StuckWork {
        StuckWork {
            reason: self,
            group: request.group.clone(),
            resource: request.resource.clone(),
            problem,
            advice,
        }
    }
}

/// A request for the object that `request` is about, whatever the verb, version and subresource.
pub(super) fn object_of(request: &RequestInfo) -> RequestInfo {
    RequestInfo { verb: Verb::Get, version: String::new(), subresource: String::new(), ..request.clone() }
}

/// Names the object of `request`, as in `configmaps "targets" in namespace "monitoring"`.
pub(super) fn describe(request: &RequestInfo) -> String {
    object_of(request).to_string().trim_start_matches("get ").to_owned()
}

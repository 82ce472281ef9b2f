//! An object that a request would remove, with the facts that decide whether that is charged.

use std::time::Duration;

use ctrlmesh_wire::request::RequestInfo;
use ctrlmesh_wire::selector::Labels;

use super::stored_object::UidDigest;
use crate::breaker::rules::BreakerRule;

/// An object that a request removes, or several pods or claims that have no known name.
#[derive(Clone, Debug)]
pub struct ObjectRemoval {
    /// The delete that rules are matched against, with the object's namespace and name.
    pub request: RequestInfo,
    /// The object's labels, if they are known.
    pub labels: Option<Labels>,
    /// The object's UID, if that is known.
    pub uid: Option<UidDigest>,
    /// Whether removing it costs nothing, because it is terminating, is a pod that has finished, or has been paid for.
    pub is_free: bool,
    /// How long ago the operator created it, if it did.
    pub age: Option<Duration>,
    /// How many objects this stands for.
    pub count: u32,
}

impl ObjectRemoval {
    /// The removal of one object, of which nothing is known but `request`.
    pub fn unknown(request: RequestInfo) -> Self {
        Self { request, labels: None, uid: None, is_free: false, age: None, count: 1 }
    }

    /// Whether `rule` is charged for this removal.
    pub(crate) fn costs(&self, rule: &BreakerRule) -> bool {
        self.count > 0 && !self.is_free && !rule.is_own_delete_free(self.age)
    }
}

//! For each resource, the version that parts what was read before a handover from what was read after it.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use ctrlmesh_wire::request::RequestInfo;
use serde::{Deserialize, Serialize};

use super::read::Version;

/// A floor is the version that a consistent read gave, after the handover and before the first relist.
/// It is kept by resource, because Events and aggregated APIs may count in a store of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floors(BTreeMap<String, Floor>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Floor {
    version: Version,
    /// It has expired something since it was read. If etcd was restored meanwhile, it would expire everything.
    #[serde(skip)]
    is_in_doubt: bool,
}

/// As kubectl names it, `deployments.apps`, and with its cluster if that is another: each counts for itself.
pub fn resource(request: &RequestInfo) -> String {
    let parts = [("", &request.resource), (".", &request.group), (" in cluster ", &request.cluster)];
    parts.into_iter().filter(|(_, part)| !part.is_empty()).flat_map(|(before, part)| [before, part]).collect()
}

impl Floors {
    /// Whether the floor must be read before a relist is served.
    pub fn is_wanted(&self, request: &RequestInfo) -> bool {
        self.0.get(&resource(request)).is_none_or(|floor| floor.is_in_doubt)
    }

    /// Any version that was current after the handover will do, so the lowest stands. Returns whether that is news.
    pub fn learn(&mut self, request: &RequestInfo, version: Version) -> bool {
        let known = self.0.get(&resource(request)).map(|floor| floor.version);
        let version = known.flatten().into_iter().chain(version).min();
        self.0.insert(resource(request), Floor { version, is_in_doubt: false });
        known != Some(version)
    }

    /// `Less` is from before the handover, and `Greater` from after it. `Equal` can be either: nobody has written
    /// since, or the versions cannot be compared.
    pub fn compare(&mut self, request: &RequestInfo, version: Version) -> Ordering {
        // Nothing has been relisted yet, so there are only older versions about.
        let Some(floor) = self.0.get_mut(&resource(request)) else { return Ordering::Less };
        let order =
            version.zip(floor.version).map_or(Ordering::Equal, |(version, floor)| version.cmp(&floor));
        floor.is_in_doubt |= order.is_lt();
        order
    }
}

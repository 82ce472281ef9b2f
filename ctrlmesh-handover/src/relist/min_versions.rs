//! For each resource, the `resourceVersion` that separates reads before a handover from reads after it.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use ctrlmesh_wire::request::RequestInfo;
use serde::{Deserialize, Serialize};

use super::read::ResourceVersion;

/// The oldest `resourceVersion` of each resource that is not expired. It comes from a consistent read after the
/// handover and before the first relist. Each resource has its own, because Events and aggregated APIs may count
/// versions in a store of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MinResourceVersions(BTreeMap<String, MinResourceVersion>);

/// The oldest `resourceVersion` of one resource that is not expired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct MinResourceVersion {
    version: ResourceVersion,
    /// Set once this version has expired a request, so that it is read again. If etcd was restored meanwhile, it would
    /// otherwise expire every request.
    #[serde(skip)]
    needs_reread: bool,
}

/// The resource as kubectl names it, `deployments.apps`. Another cluster's name is added, since each cluster counts its
/// own versions.
pub fn resource(request: &RequestInfo) -> String {
    let parts = [("", &*request.resource), (".", &request.group), (" in cluster ", request.cluster.stored())];
    parts.into_iter().filter(|(_, part)| !part.is_empty()).flat_map(|(before, part)| [before, part]).collect()
}

impl MinResourceVersions {
    /// Whether the resource's minimum version must be read before a relist is served.
    pub fn needs_read(&self, request: &RequestInfo) -> bool {
        self.0.get(&resource(request)).is_none_or(|minimum| minimum.needs_reread)
    }

    /// Records a version that was current after the handover. Any such version will do, so the lowest is kept. Returns
    /// whether the minimum has changed.
    pub fn record(&mut self, request: &RequestInfo, version: ResourceVersion) -> bool {
        let known = self.0.get(&resource(request)).map(|minimum| minimum.version);
        let version = known.flatten().into_iter().chain(version).min();
        self.0.insert(resource(request), MinResourceVersion { version, needs_reread: false });
        known != Some(version)
    }

    /// Compares `version` with the minimum. `Less` is from before the handover, and `Greater` from after it. `Equal`
    /// can be either: nobody has written since, or the versions cannot be compared.
    pub fn compare(&mut self, request: &RequestInfo, version: ResourceVersion) -> Ordering {
        // Nothing has been relisted yet, so every version that the operator has is older.
        let Some(minimum) = self.0.get_mut(&resource(request)) else { return Ordering::Less };
        let order =
            version.zip(minimum.version).map_or(Ordering::Equal, |(version, minimum)| version.cmp(&minimum));
        minimum.needs_reread |= order.is_lt();
        order
    }
}

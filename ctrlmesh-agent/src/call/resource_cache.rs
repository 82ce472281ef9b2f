//! Remembers for a while what the apiserver has said about a resource.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ctrlmesh_policy::shard::ResourceScope;
use ctrlmesh_wire::request::RequestInfo;
use parking_lot::{Mutex, MutexGuard};

/// What a pod's clusters have lately said about their resources.
#[derive(Default)]
pub struct DiscoveryCache {
    /// The resources that exist. A CRD can be deleted and made again with the other scope.
    pub resources: ClusterResources<DiscoveredResource, 60>,
    /// For a kind in place of a resource, the version and the namespaced resource that serve it.
    pub kinds: ClusterResources<(String, String), 60>,
    /// The resources that the kube-apiserver itself serves. An APIService can take a group over from a CRD at any time.
    pub unaggregated: ClusterResources<(), 5>,
}

/// What discovery says about a resource.
#[derive(Clone, Copy)]
pub struct DiscoveredResource {
    pub scope: ResourceScope,
    pub is_custom: bool,
}

/// An answer for each cluster, group, version and resource, which is forgotten after `SECONDS`.
pub struct ClusterResources<T, const SECONDS: u64>(Mutex<HashMap<[String; 4], (T, Instant)>>);

impl<T, const SECONDS: u64> Default for ClusterResources<T, SECONDS> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone, const SECONDS: u64> ClusterResources<T, SECONDS> {
    pub fn get(&self, request: &RequestInfo) -> Option<T> {
        self.fresh().get(&key(request)).map(|(answer, _)| answer.clone())
    }

    pub fn insert(&self, request: &RequestInfo, answer: T) {
        self.fresh().insert(key(request), (answer, Instant::now()));
    }

    fn fresh(&self) -> MutexGuard<'_, HashMap<[String; 4], (T, Instant)>> {
        let mut answers = self.0.lock();
        answers.retain(|_, (_, learnt)| learnt.elapsed() < Duration::from_secs(SECONDS));
        answers
    }
}

fn key(request: &RequestInfo) -> [String; 4] {
    [request.cluster.stored(), &request.group, &request.version, &request.resource].map(str::to_owned)
}

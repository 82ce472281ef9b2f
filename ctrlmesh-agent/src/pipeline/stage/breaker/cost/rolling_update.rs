//! Tells a step of a StatefulSet's rolling update from any other delete of its pods.
//!
//! Its controller updates a pod by deleting it, and so do operators that update under `OnDelete`. That is healthy
//! work as long as it takes one pod at a time.

use ctrlmesh_policy::breaker::{StoredObject, WorkloadKind};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb};

use super::estimate::CostEstimator;
use crate::call::lookup::{self, ObjectLookup};
use crate::call::pages::ListDetail;

impl CostEstimator<'_> {
    /// Whether `pod` is outdated, and all the other pods of its StatefulSet are Ready. What cannot be read means no.
    pub(super) async fn is_rolling_update(&mut self, pod: &StoredObject) -> bool {
        let Some(name) = pod.stateful_set().filter(|_| self.request.is("", "pods")) else { return false };
        let owner = RequestInfo {
            group: "apps".to_owned(),
            version: "v1".to_owned(),
            resource: "statefulsets".to_owned(),
            namespace: self.request.namespace.clone(),
            name: name.to_owned(),
            cluster: self.request.cluster.clone(),
            ..RequestInfo::to(Verb::Get)
        };
        let set = match lookup::object(self.call, &owner, ListDetail::Whole).await {
            Ok(ObjectLookup::Object(set)) if pod.is_outdated_in(&set) => set,
            _ => return false,
        };
        if self.call.body().await.is_err() {
            return false;
        }
        // Otherwise deletes that come together would each find the other pods Ready.
        self.estimate.workload_lock = Some(self.breakers.workload_locks.take(&owner).await);
        let wanted = WorkloadKind::StatefulSet.pods(&set) as usize;
        self.count_serving_beside(pod, &set).await.is_ok_and(|others| others + 1 >= wanted)
    }

    /// Counts the set's other Ready pods by a list, since its status would lag behind a delete that has just been made.
    async fn count_serving_beside(&self, pod: &StoredObject, set: &StoredObject) -> Result<usize, Refusal> {
        let selector = WorkloadKind::StatefulSet.selector(set).unwrap_or_default();
        let terms: Vec<_> = selector.requirements().map(|it| it.to_string()).collect();
        let mut query = QueryString::default();
        query.set("labelSelector", &terms.join(","));
        let (mut pages, mut serving) = (lookup::list(self.call, self.request, &query, ListDetail::Whole)?, 0);
        while let Some(pods) = pages.next_objects().await? {
            serving += pods.iter().filter(|it| it.uid() != pod.uid() && it.is_serving_in(set)).count();
        }
        Ok(serving)
    }
}

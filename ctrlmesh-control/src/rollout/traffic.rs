//! Adds up the request counts that the agents report during a rollout.
//!
//! The new revision's counts start with its pods' first request and never expire, because an operator that deletes
//! everything as it starts has nothing left to delete by the second check.

use ctrlmesh_api::resource::{RequestCounts, RolloutStatus, RolloutTraffic};

use super::snapshot::RolloutSnapshot;

impl RolloutSnapshot<'_> {
    /// `status.traffic` plus what has been reported since it was written.
    pub(super) fn traffic(&self, status: &RolloutStatus) -> RolloutTraffic {
        let mut traffic = RolloutTraffic { counted: Default::default(), ..status.traffic.clone() };
        let groups = self.pods_by_shard();
        for group in &groups {
            let (approved, is_updated) =
                (status.approved(&group.shard), status.updated_shards.contains(&group.shard));
            for pod in group.pods.iter().filter(|pod| self.runs(pod, approved, status)) {
                let Some(tally) = self.namespace.report(pod).and_then(|report| report.request_counts) else {
                    continue;
                };
                traffic.counted.insert(pod.uid.clone(), tally.since(RequestCounts::default()));
                let new = match status.traffic.counted.get(&pod.uid) {
                    Some(counted) => tally.since(*counted),
                    // A lone shard has only its own past to be compared with.
                    None if is_updated || groups.len() == 1 => tally,
                    None => continue,
                };
                let total = match is_updated {
                    true => traffic.updated.entry(group.shard.clone()).or_default(),
                    false => &mut traffic.stable,
                };
                // Rates are for a shard, however many pods it has.
                *total =
                    total.plus(RequestCounts { millis: new.millis / u64::from(group.size.max(1)), ..new });
            }
        }
        traffic
    }

    /// Whether a pod of the new revision is reporting, but has said nothing new since it was last counted.
    pub(super) fn awaits_new_counts(&self, status: &RolloutStatus) -> bool {
        self.new_revision_pods(status).into_iter().any(|pod| {
            let tally = self.namespace.fresh_report(pod).ok().and_then(|report| report.request_counts);
            tally.is_some() && tally.as_ref() == status.traffic.counted.get(&pod.uid)
        })
    }
}

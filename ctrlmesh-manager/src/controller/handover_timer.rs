//! Times handovers for the metrics, by what each ShardingConfig's status says that it waits for.

use std::collections::BTreeMap;

use ctrlmesh_api::resource::{HandoverStep, keys};
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::metrics::ManagerMetrics;

/// When each handover under way was first seen, by namespace and ShardingConfig.
#[derive(Default)]
pub struct HandoverTimer(Mutex<BTreeMap<String, BTreeMap<String, Timestamp>>>);

impl HandoverTimer {
    /// A handover begins when a pod must give up or change its shard, and ends when no pod is waited for any more. A
    /// pod that only starts begins none. That of a ShardingConfig which is deleted meanwhile is not counted.
    pub fn observe(&self, namespace: &NamespaceSnapshot, metrics: &ManagerMetrics) {
        let labels = |name: &str| {
            [("operator_namespace", namespace.name.clone()), ("sharding_config", name.to_owned())]
        };
        let mut all = self.0.lock();
        let (before, mut now) = (all.remove(&namespace.name).unwrap_or_default(), BTreeMap::new());
        let configs = namespace.shards.iter().map(|it| &it.resource);
        // A root waits for all that its children do.
        for config in configs.filter(|it| !it.labels().contains_key(keys::AUTO_SHARDING_ROOT)) {
            let (name, awaited) =
                (config.name_any(), config.status.as_ref().map_or(&[][..], |it| &it.waiting_for));
            let begins = awaited.iter().any(|it| it.step != HandoverStep::Start);
            let Some(start) = before.get(&name).copied().or(begins.then_some(namespace.now)) else {
                continue;
            };
            if awaited.is_empty() {
                metrics.handover_duration.observe(namespace.now.duration_since(start).as_secs_f64().max(0.0));
            } else {
                metrics.handover_start.get_or_create(&labels(&name)).set(start.as_second());
                now.insert(name, start);
            }
        }
        for ended in before.keys().filter(|name| !now.contains_key(*name)) {
            metrics.handover_start.remove(&labels(ended));
        }
        if !now.is_empty() {
            all.insert(namespace.name.clone(), now);
        }
    }
}

//! The ready pods that a ShardingConfig's status lists for its webhook.

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{ShardingConfig, WebhookPod, WebhookShard};
use ctrlmesh_api::root;
use ctrlmesh_handover::shard_version::ShardVersion;

use crate::snapshot::NamespaceSnapshot;

impl NamespaceSnapshot {
    /// The ready pods of `config`, grouped by the shard that they hold. During a handover that is not yet the shard
    /// that `config` describes.
    pub(super) fn webhook_shards(&self, config: &ShardingConfig) -> Vec<WebhookShard> {
        let mut shards: Vec<(&ShardVersion, Vec<WebhookPod>)> = Vec::new();
        let mut pods: Vec<_> = self.active_pods().collect();
        pods.sort_by_key(|pod| pod.name());
        for pod in pods {
            let Some((held, entry)) = self.webhook_pod(pod) else { continue };
            if !root::targets_pod(config, &pod.identity) && held.name() != config.metadata.name.as_deref() {
                continue;
            }
            match shards.iter_mut().find(|(known, _)| *known == held) {
                Some((_, pods)) => pods.push(entry),
                None => shards.push((held, vec![entry])),
            }
        }
        shards.into_iter().map(|(held, pods)| WebhookShard { holds: serde_json::json!(held), pods }).collect()
    }

    fn webhook_pod(&self, pod: &MeshedPod) -> Option<(&ShardVersion, WebhookPod)> {
        let report = self.fresh_report(pod).ok().filter(|_| pod.is_ready && !pod.is_terminating)?;
        let progress = &report.handover;
        let is_fenced = self.leases.get(&pod.uid)?.orders.as_ref().is_some_and(|it| !it.fence.is_open());
        let entry = WebhookPod {
            pod_name: pod.name().to_owned(),
            pod_ip: pod.ip.clone()?,
            agent: report.webhook.clone(),
            handing_over: is_fenced || !progress.relisting.is_empty(),
        };
        Some((progress.held.as_ref().filter(|it| it.name().is_some())?, entry))
    }
}

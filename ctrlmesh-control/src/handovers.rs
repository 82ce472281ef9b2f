//! What a namespace's handovers mean for the manager: which pods to delete, and which pods each ShardingConfig waits
//! for.

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{AwaitedPod, HandoverStep, ShardingConfig};
use ctrlmesh_api::root;
use ctrlmesh_handover::planner::{HandoverPlanner, PodState};
use ctrlmesh_handover::shard_version::ShardVersion;
use kube::ResourceExt;

use crate::conditions::{ConditionFailure, failure_in_pods};
use crate::snapshot::NamespaceSnapshot;

impl NamespaceSnapshot {
    /// The pods to delete now, because their shard has changed.
    pub fn pods_to_replace(&self) -> Vec<&MeshedPod> {
        self.handover_planner().pods_to_replace()
    }

    /// The unmeshed pods to delete now. They stay until a meshed pod of their workload is up and waiting for its
    /// shard, so that an operator is not stopped for a mesh that cannot start.
    pub fn pods_to_mesh(&self) -> Vec<&MeshedPod> {
        let replaceable = self.unmeshed.iter().filter(|it| it.is_replaceable && !it.pod.is_terminating);
        let mut pods: Vec<_> = replaceable.map(|it| &it.pod).collect();
        if !pods.is_empty() {
            let planner = self.handover_planner();
            let successors = planner.pods.iter().filter(|state| {
                state.next().and_then(ShardVersion::name).is_some()
                    && state.pod.is_some_and(|pod| self.fresh_report(pod).is_ok())
            });
            pods.retain(|pod| {
                planner.unmeshed.contains(pod)
                    && successors.clone().any(|state| state.workload == pod.workload())
            });
        }
        pods
    }

    /// Whether any pod of `config` still has an earlier shard, or is taking up a new one while it runs.
    pub fn is_handing_over(&self, config: &ShardingConfig) -> bool {
        self.awaited(&self.handover_planner(), config).iter().any(|it| it.step != HandoverStep::Start)
    }

    /// The pods that had a shard of `config` or are to get one, and have yet to do their part.
    pub(super) fn awaited(&self, planner: &HandoverPlanner<'_>, config: &ShardingConfig) -> Vec<AwaitedPod> {
        let workload = root::active_root(config).map(|root| root.target().to_string());
        let is_it = |version: Option<&ShardVersion>| {
            version.and_then(ShardVersion::name) == config.metadata.name.as_deref()
        };
        let concerns = |state: &&PodState<'_>| {
            is_it(state.held())
                || is_it(state.next())
                || workload.is_some() && state.workload == workload
                || state.pod.is_some_and(|pod| root::targets_pod(config, &pod.identity))
        };
        let states = || planner.pods.iter().filter(concerns);
        let unmeshed =
            planner.unmeshed.iter().filter(|pod| states().any(|state| state.workload == pod.workload()));
        let unmeshed = unmeshed.map(|pod| AwaitedPod {
            pod_name: pod.name().to_owned(),
            step: HandoverStep::Stop,
            message:
                "it is not meshed, so no shard of its workload writes until it has stopped; if it stays or \
                comes back, scale the workload to zero, and up again with a meshed pod template"
                    .to_owned(),
        });
        unmeshed.chain(states().filter_map(|state| planner.awaited(state))).collect()
    }
}

/// Why the condition `Settled` is false. `shards` are a root's children, or else the one ShardingConfig itself.
pub(super) fn unsettled(
    planner: &HandoverPlanner<'_>,
    awaited: &[AwaitedPod],
    shards: &[ShardingConfig],
) -> Option<ConditionFailure> {
    failure_in_pods("HandingOver", awaited.iter().map(|it| (it.pod_name.as_str(), it.message.as_str())))
        .or_else(|| {
            let unowned: Vec<_> =
                shards.iter().map(ResourceExt::name_any).filter(|it| !planner.is_held(it)).collect();
            (!unowned.is_empty()).then(|| ("NoOwner", format!("no pod holds {}", unowned.join(", "))))
        })
}

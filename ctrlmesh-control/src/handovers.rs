//! What a namespace's handovers mean for the manager: which pods to delete, and which pods each ShardingConfig waits
//! for.

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{Awaited, ShardingConfig, Step};
use ctrlmesh_api::root;
use ctrlmesh_handover::holding::Holding;
use ctrlmesh_handover::planner::{Board, Party};
use kube::ResourceExt;

use crate::conditions::{Fault, among};
use crate::namespace::Namespace;

impl Namespace {
    /// The pods to delete now, because their shard has changed.
    pub fn pods_to_replace(&self) -> Vec<&MeshedPod> {
        self.board().pods_to_replace()
    }

    /// Whether any pod of `config` still has an earlier shard, or is taking up a new one while it runs.
    pub fn is_handing_over(&self, config: &ShardingConfig) -> bool {
        self.awaited(&self.board(), config).iter().any(|it| it.step != Step::Start)
    }

    /// The pods that had a shard of `config` or are to get one, and have yet to do their part.
    pub(super) fn awaited(&self, board: &Board<'_>, config: &ShardingConfig) -> Vec<Awaited> {
        let workload = root::active_root(config).map(|root| root.target().to_string());
        let is_it =
            |holding: Option<&Holding>| holding.and_then(Holding::name) == config.metadata.name.as_deref();
        let concerns = |party: &&Party<'_>| {
            is_it(party.held())
                || is_it(party.next())
                || workload.is_some() && party.workload == workload
                || party.pod.is_some_and(|pod| root::targets(config, &pod.identity))
        };
        let parties = || board.parties.iter().filter(concerns);
        let unmeshed =
            board.unmeshed.iter().filter(|pod| parties().any(|party| party.workload == pod.workload()));
        let unmeshed = unmeshed.map(|pod| Awaited {
            pod_name: pod.name().to_owned(),
            step: Step::Stop,
            message:
                "it is not meshed, so no shard of its workload writes until it has stopped; if it stays or \
                comes back, scale the workload to zero, and up again with a meshed pod template"
                    .to_owned(),
        });
        unmeshed.chain(parties().filter_map(|party| board.awaited(party))).collect()
    }
}

/// Why the condition `Settled` is false. `shards` are a root's children, or else the one ShardingConfig itself.
pub(super) fn unsettled(board: &Board<'_>, awaited: &[Awaited], shards: &[ShardingConfig]) -> Option<Fault> {
    among("HandingOver", awaited.iter().map(|it| (it.pod_name.as_str(), it.message.as_str()))).or_else(|| {
        let unowned: Vec<_> =
            shards.iter().map(ResourceExt::name_any).filter(|it| !board.is_held(it)).collect();
        (!unowned.is_empty()).then(|| ("NoOwner", format!("no pod holds {}", unowned.join(", "))))
    })
}

//! Works out which shard each pod should hold, and builds the [`Board`] that moves the pods there.

use std::collections::BTreeMap;

use ctrlmesh_api::meshed_pod::{MeshedPod, Phase};
use ctrlmesh_api::resource::ShardingConfig;
use ctrlmesh_api::root;
use ctrlmesh_handover::holding::Holding;
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::planner::{Atlas, Board, Party, Target};
use ctrlmesh_policy::assignment::Assignment;
use ctrlmesh_policy::observed::Observed;
use ctrlmesh_policy::resources::Resources;
use kube::ResourceExt;

use crate::namespace::Namespace;

/// The shards as they will be once the manager has written every root's children.
struct DesiredShards {
    resources: Resources,
    /// What a pod of each shard would hold, by the shard's name.
    holdings: BTreeMap<String, Holding>,
}

impl Namespace {
    /// The planner of this namespace's handovers, with each pod's present state and its target.
    pub fn board(&self) -> Board<'_> {
        let desired = self.desired_shards();
        let present = self.pods.iter().map(|pod| (Some(pod), self.leases.get(&pod.uid)));
        let deleted =
            self.leases.values().filter(|lease| self.pods.iter().all(|pod| pod.uid != lease.pod_uid));
        let states = present.chain(deleted.map(|lease| (None, Some(lease)))).map(|(pod, lease)| Party {
            pod,
            lease,
            workload: pod.map_or_else(|| lease?.workload.clone(), MeshedPod::workload),
            target: self.target_of(&desired, pod, lease),
        });
        let mut states: Vec<_> = states.collect();
        hold_back_unselected(&mut states);
        Board {
            parties: states,
            unmeshed: self
                .unmeshed
                .iter()
                .map(|it| &it.pod)
                .filter(|pod| pod.phase != Phase::Ended)
                .collect(),
            planned: desired.holdings.into_values().collect(),
            now: self.now,
            atlas: Atlas::new(&self.name),
        }
    }

    /// The shards that the roots ask for. The stored children lag behind their root and are written one by one, and
    /// no pod must be moved because of such an intermediate state.
    fn desired_shards(&self) -> DesiredShards {
        let changes = self.child_changes();
        let is_outdated = |it: &&ShardingConfig| {
            changes.remove.iter().chain(&changes.write).any(|new| new.name_any() == it.name_any())
        };
        let staying = self.shards.iter().filter_map(Observed::valid).filter(|it| !is_outdated(it));
        let mut shards: Vec<_> = staying.chain(&changes.write).cloned().collect();
        for root in shards.iter_mut().filter(|it| it.spec.root.is_some()) {
            let slots = self.taken_slots(root);
            root.status.get_or_insert_default().root.get_or_insert_default().slots = slots;
        }
        let resources = Resources { shards, ..Resources::default() };
        let holdings = resources.shards.iter().filter(|it| it.spec.root.is_none()).filter_map(|shard| {
            Some((shard.name_any(), Holding::of(&Assignment::to(shard.clone(), &resources))?))
        });
        DesiredShards { holdings: holdings.collect(), resources }
    }

    /// The shard that a pod should end up holding. While the resources are invalid or ambiguous, the pod keeps what
    /// it has.
    fn target_of(
        &self,
        desired: &DesiredShards,
        pod: Option<&MeshedPod>,
        lease: Option<&AgentLease>,
    ) -> Target {
        let held = lease.and_then(AgentLease::held);
        let planned = held.and_then(Holding::name).and_then(|name| desired.holdings.get(name));
        let broken = self.shards.iter().filter(|it| it.error.is_some());
        let mut broken = broken.filter(|it| !desired.holdings.contains_key(&it.resource.name_any()));
        let own =
            broken.clone().find(|it| it.resource.metadata.name.as_deref() == held.and_then(Holding::name));
        let unclear = |why: String| Target::Unclear { why, keeps: planned.or(own.and(held)).cloned() };
        let invalid = |it: &Observed<ShardingConfig>| {
            unclear(format!("there is no valid version of {}", it.error.as_deref().unwrap_or_default()))
        };

        let Some(pod) = pod.filter(|pod| pod.phase != Phase::Ended).map(|pod| &pod.identity) else {
            return unclear("the pod has gone".to_owned());
        };
        if let Some(own) = own {
            return invalid(own);
        }
        let assignment = match Assignment::place(&desired.resources, pod) {
            Ok(assignment) => assignment,
            Err(why) => return unclear(why),
        };
        match assignment {
            Assignment::Shard { ref name, .. } if let Some(holding) = desired.holdings.get(name) => {
                Target::Hold(holding.clone())
            }
            // A mistake in a root's selector must not cost the operator all its pods.
            Assignment::Undecided(why)
                if desired.resources.shards.iter().any(|root| root::targets(root, pod)) =>
            {
                let mut roots = desired.resources.shards.iter().filter(|root| root::targets(root, pod));
                if roots.any(|root| pod.meets(root.spec.selector.as_ref())) {
                    Target::Nothing(why)
                } else {
                    unclear(why)
                }
            }
            // If the selector is what is broken, any pod may have been meant.
            _ => match broken
                .find(|it| pod.meets(it.resource.spec.selector.as_ref().filter(|it| it.is_valid())))
            {
                Some(broken) => invalid(broken),
                None if let Assignment::Undecided(why) = &assignment => Target::Nothing(why.clone()),
                None => Holding::of(&assignment).map_or_else(|| unclear(String::new()), Target::Hold),
            },
        }
    }
}

/// Keeps a pod that no shard selects from running unsharded while another pod of its workload has a shard. An agent
/// cannot decide this, because only the manager knows the labels of all the pods.
fn hold_back_unselected(states: &mut [Party<'_>]) {
    let sharded = states.iter().filter_map(|it| Some((it.workload.clone()?, it.next()?.name()?.to_owned())));
    let sharded: BTreeMap<_, _> = sharded.collect();
    for state in states {
        if matches!(&state.target, Target::Hold(next) if next.name().is_none())
            && let Some(shard) = state.workload.as_ref().and_then(|workload| sharded.get(workload))
        {
            state.target = Target::Nothing(Assignment::unselected(state.name(), shard));
        }
    }
}

//! What a handover still needs: the pods to delete, and the pods that it waits for.

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{AwaitedPod, HandoverStep};

use super::blockers::BlockReason;
use super::handover_planner::PodChange;
use super::{DesiredShard, HandoverPlanner, PodState};
use crate::shard_version::ShardVersion;

/// Of the `pods` that must all go and may all still run, those to delete now. A leader that went first would
/// hand its lock to a follower that is about to go as well.
pub fn followers_first<T>(mut pods: Vec<T>, leads: impl Fn(&T) -> bool) -> Vec<T> {
    if !pods.iter().all(&leads) {
        pods.retain(|pod| !leads(pod));
    }
    pods
}

impl<'a> HandoverPlanner<'a> {
    /// The pods to delete now. One that nothing would replace is left to its owner.
    pub fn pods_to_replace(&self) -> Vec<&'a MeshedPod> {
        let is_outgoing = |it: &&PodState<'a>| {
            matches!(self.change(it), Some(PodChange::Replace(_)))
                && it.pod.is_some_and(|pod| pod.owner.is_some())
                && !it.has_stopped(self.now)
        };
        let mut outgoing: Vec<_> = self.pods.iter().filter(is_outgoing).collect();
        outgoing.sort_by_key(|it| election(it));
        let next = outgoing.chunk_by(|one, other| election(one) == election(other)).flat_map(|candidates| {
            followers_first(candidates.to_vec(), |it| it.report().is_some_and(|report| report.leader))
        });
        next.filter(|it| !it.is_leaving() && self.replacement_delay(it).is_none())
            .filter_map(|it| it.pod)
            .collect()
    }

    /// Why a pod is not deleted yet. While its replacement would have to wait, it goes on serving what it keeps.
    fn replacement_delay(&self, state: &PodState<'_>) -> Option<(HandoverStep, String)> {
        if !self.is_fenced(state) {
            return Some(self.unfenced(state));
        }
        let next = state.next().filter(|next| !next.is_live())?;
        let blocker = self
            .blockers(state, next)
            .find(|it| matches!(it.reason, BlockReason::NotFenced | BlockReason::NotReported))?;
        Some((HandoverStep::Stop, format!("before it is replaced, {blocker}")))
    }

    /// Says why the pod does not count as fenced yet.
    fn unfenced(&self, state: &PodState<'_>) -> (HandoverStep, String) {
        let message = match state.lease {
            Some(lease) if !lease.is_live(self.now) => match lease.quiet_from(state.pod) {
                Some(from) => format!("its agent is silent, so it counts as fenced from {from:.0}"),
                None => "its agent is silent, and an unsharded pod goes on writing; let the agent renew its \
                    Lease, or delete the pod"
                    .to_owned(),
            },
            _ if self.has_fence_orders(state)
                && state.progress().map(|it| it.serial) == state.orders().map(|it| it.serial) =>
            {
                "a write that it made before the fence may still be applied".to_owned()
            }
            _ => "its agent has yet to confirm the fence".to_owned(),
        };
        (HandoverStep::Fence, message)
    }

    /// What a handover is waiting for this pod to do, if anything.
    pub fn awaited(&self, state: &PodState<'_>) -> Option<AwaitedPod> {
        let (step, message) = match self.change(state) {
            None => unstarted(state)?,
            Some(PodChange::Unknown) => self.desired_unknown(state)?,
            Some(PodChange::Replace(_)) => self.outgoing(state)?,
            Some(PodChange::Switch(_)) if state.is_leaving() => self.outgoing(state)?,
            Some(PodChange::Keep(_)) if state.is_leaving() => return None,
            Some(PodChange::Switch(_)) if self.has_fence_orders(state) && !self.is_fenced(state) => {
                self.unfenced(state)
            }
            Some(PodChange::Keep(_)) if is_in_force(state) => {
                let relisting = &state.progress().filter(|it| !it.relisting.is_empty())?.relisting;
                (HandoverStep::Relist, format!("its operator has yet to list {} again", relisting.join(", ")))
            }
            Some(PodChange::Switch(_) | PodChange::Keep(_)) => (HandoverStep::Switch, wait(state)),
        };
        Some(AwaitedPod { pod_name: state.name().to_owned(), step, message })
    }

    /// What is awaited of a pod that must stop.
    fn outgoing(&self, state: &PodState<'_>) -> Option<(HandoverStep, String)> {
        let message = match state.pod {
            _ if !self.is_fenced(state) => return Some(self.unfenced(state)),
            _ if state.has_stopped(self.now) => return None,
            _ if state.is_leaving() => "it has been deleted, and may still be running",
            Some(pod) if pod.owner.is_none() => "it has no controller to replace it; delete it yourself",
            _ => {
                return self
                    .replacement_delay(state)
                    .or(Some((HandoverStep::Stop, "it is being replaced, followers first".to_owned())));
            }
        };
        Some((HandoverStep::Stop, message.to_owned()))
    }

    /// What is awaited of a pod whose desired shard is unknown.
    fn desired_unknown(&self, state: &PodState<'_>) -> Option<(HandoverStep, String)> {
        match &state.target {
            _ if !self.has_new_owners(state) && state.fence().is_open() => None,
            DesiredShard::Unclear { why, .. } if !state.is_gone() => {
                Some((HandoverStep::Fence, format!("it is left as it is, because {why}")))
            }
            _ if self.has_new_owners(state) => self.outgoing(state),
            _ => None,
        }
    }

    /// Whether any pod that stays has started with some version of `shard`.
    pub fn is_held(&self, shard: &str) -> bool {
        self.pods
            .iter()
            .any(|it| !it.is_leaving() && it.report().is_some_and(|it| it.shard.as_deref() == Some(shard)))
    }
}

/// A key that is equal for pods which compete for one leader lock.
fn election<'p>(state: &'p PodState<'_>) -> (Option<&'p str>, Option<&'p String>) {
    let shard = state.held().and_then(ShardVersion::name);
    (shard, state.workload.as_ref().filter(|_| shard.is_none()))
}

/// What is awaited of a pod that has not started.
fn unstarted(state: &PodState<'_>) -> Option<(HandoverStep, String)> {
    let is_due = matches!(state.target, DesiredShard::Hold(_)) && !state.is_leaving();
    is_due.then(|| (HandoverStep::Start, wait(state)))
}

/// Whether the agent has confirmed its latest orders, and they fence nothing.
fn is_in_force(state: &PodState<'_>) -> bool {
    state.fence().is_open() && state.progress().map(|it| it.serial) == state.orders().map(|it| it.serial)
}

fn wait(state: &PodState<'_>) -> String {
    let ordered = state.orders().and_then(|orders| orders.wait.clone());
    ordered.unwrap_or_else(|| "its agent has yet to take up its shard".to_owned())
}

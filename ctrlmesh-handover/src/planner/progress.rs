//! What a handover still needs: the pods to delete, and the pods that it waits for.

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{Awaited, Step};

use super::board::{Course, Owed};
use super::{Board, Party, Target};
use crate::holding::Holding;

/// Of the `pods` that must all go and may all still run, those to delete now. A leader that went first would
/// hand its lock to a follower that is about to go as well.
pub fn followers_first<T>(mut pods: Vec<T>, leads: impl Fn(&T) -> bool) -> Vec<T> {
    if !pods.iter().all(&leads) {
        pods.retain(|pod| !leads(pod));
    }
    pods
}

impl<'a> Board<'a> {
    /// The pods to delete now. One that nothing would replace is left to its owner.
    pub fn pods_to_replace(&self) -> Vec<&'a MeshedPod> {
        let is_outgoing = |it: &&Party<'a>| {
            matches!(self.course(it), Some(Course::Replace(_)))
                && it.pod.is_some_and(|pod| pod.owner.is_some())
                && !it.has_stopped(self.now)
        };
        let mut outgoing: Vec<_> = self.parties.iter().filter(is_outgoing).collect();
        outgoing.sort_by_key(|it| election(it));
        let next = outgoing.chunk_by(|one, other| election(one) == election(other)).flat_map(|rivals| {
            followers_first(rivals.to_vec(), |it| it.report().is_some_and(|report| report.leader))
        });
        next.filter(|it| !it.is_leaving() && self.holdup(it).is_none()).filter_map(|it| it.pod).collect()
    }

    /// Why a pod is not deleted yet. While its replacement would have to wait, it goes on serving what it keeps.
    fn holdup(&self, party: &Party<'_>) -> Option<(Step, String)> {
        if !self.is_fenced(party) {
            return Some(self.unfenced(party));
        }
        let next = party.next().filter(|next| !next.is_live())?;
        let blocker = self.blockers(party, next).find(|it| matches!(it.owes, Owed::Fence | Owed::Report))?;
        Some((Step::Stop, format!("before it is replaced, {blocker}")))
    }

    fn unfenced(&self, party: &Party<'_>) -> (Step, String) {
        let message = match party.lease {
            Some(lease) if !lease.is_live(self.now) => match lease.quiet_from(party.pod) {
                Some(from) => format!("its agent is silent, so it counts as fenced from {from:.0}"),
                None => "its agent is silent, and an unsharded pod goes on writing; let the agent renew its \
                    Lease, or delete the pod"
                    .to_owned(),
            },
            _ if self.is_told(party)
                && party.progress().map(|it| it.serial) == party.orders().map(|it| it.serial) =>
            {
                "a write that it made before the fence may still be applied".to_owned()
            }
            _ => "its agent has yet to confirm the fence".to_owned(),
        };
        (Step::Fence, message)
    }

    /// What a handover is waiting for this pod to do, if anything.
    pub fn awaited(&self, party: &Party<'_>) -> Option<Awaited> {
        let (step, message) = match self.course(party) {
            None => unstarted(party)?,
            Some(Course::Unclear) => self.unclear(party)?,
            Some(Course::Replace(_)) => self.outgoing(party)?,
            Some(Course::Switch(_)) if party.is_leaving() => self.outgoing(party)?,
            Some(Course::Keep(_)) if party.is_leaving() => return None,
            Some(Course::Switch(_)) if self.is_told(party) && !self.is_fenced(party) => self.unfenced(party),
            Some(Course::Keep(_)) if is_in_force(party) => {
                let relisting = &party.progress().filter(|it| !it.relisting.is_empty())?.relisting;
                (Step::Relist, format!("its operator has yet to list {} again", relisting.join(", ")))
            }
            Some(Course::Switch(_) | Course::Keep(_)) => (Step::Switch, wait(party)),
        };
        Some(Awaited { pod_name: party.name().to_owned(), step, message })
    }

    fn outgoing(&self, party: &Party<'_>) -> Option<(Step, String)> {
        let message = match party.pod {
            _ if !self.is_fenced(party) => return Some(self.unfenced(party)),
            _ if party.has_stopped(self.now) => return None,
            _ if party.is_leaving() => "it has been deleted, and may still be running",
            Some(pod) if pod.owner.is_none() => "it has no controller to replace it; delete it yourself",
            _ => {
                return self
                    .holdup(party)
                    .or(Some((Step::Stop, "it is being replaced, followers first".to_owned())));
            }
        };
        Some((Step::Stop, message.to_owned()))
    }

    fn unclear(&self, party: &Party<'_>) -> Option<(Step, String)> {
        match &party.target {
            _ if !self.has_heirs(party) && party.fence().is_open() => None,
            Target::Unclear { why, .. } if !party.is_gone() => {
                Some((Step::Fence, format!("it is left as it is, because {why}")))
            }
            _ if self.has_heirs(party) => self.outgoing(party),
            _ => None,
        }
    }

    /// Whether any pod that stays has started with some version of `shard`.
    pub fn is_held(&self, shard: &str) -> bool {
        self.parties
            .iter()
            .any(|it| !it.is_leaving() && it.report().is_some_and(|it| it.shard.as_deref() == Some(shard)))
    }
}

/// A key that is equal for pods which compete for one leader lock.
fn election<'p>(party: &'p Party<'_>) -> (Option<&'p str>, Option<&'p String>) {
    let shard = party.held().and_then(Holding::name);
    (shard, party.workload.as_ref().filter(|_| shard.is_none()))
}

fn unstarted(party: &Party<'_>) -> Option<(Step, String)> {
    let is_due = matches!(party.target, Target::Hold(_)) && !party.is_leaving();
    is_due.then(|| (Step::Start, wait(party)))
}

fn is_in_force(party: &Party<'_>) -> bool {
    party.fence().is_open() && party.progress().map(|it| it.serial) == party.orders().map(|it| it.serial)
}

fn wait(party: &Party<'_>) -> String {
    let ordered = party.orders().and_then(|orders| orders.wait.clone());
    ordered.unwrap_or_else(|| "its agent has yet to take up its shard".to_owned())
}

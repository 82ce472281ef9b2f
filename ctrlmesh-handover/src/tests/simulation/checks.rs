//! What must hold in every run, judged only by what each pod really sees and writes.

use super::OmittedSafeguard;
use super::agent::SimulatedAgent;
use super::cluster::SimulatedCluster;
use super::layouts::NAMESPACES;
use crate::shard_version::ShardVersion;

impl SimulatedCluster<'_> {
    /// The running pods that hold another shard than `owner`.
    fn pods_of_other_shards(&self, owner: &ShardVersion) -> impl Iterator<Item = (usize, &SimulatedAgent)> {
        let running = self.agents.iter().enumerate().filter_map(|(uid, agent)| Some((uid, agent.as_ref()?)));
        running.filter(|(_, agent)| agent.held.as_ref().is_some_and(|held| held.name() != owner.name()))
    }

    /// Under `Restart` what a pod sees never changes, and a namespace is shown only once its old owners have stopped.
    pub(super) fn check_start(
        &self,
        uid: usize,
        agent: &SimulatedAgent,
        offer: &ShardVersion,
    ) -> Result<(), String> {
        if agent.held.is_some() {
            return Err(format!("pod {uid} switches to {offer:?} under Restart"));
        }
        let visible = self.layouts.visible(offer);
        match self
            .pods_of_other_shards(offer)
            .find(|(_, it)| it.seen & visible != 0 && !it.is_presumed_stopped)
        {
            Some((other, _)) if self.omitted.is_none() => {
                Err(format!("pod {uid} starts with {offer:?} beside pod {other}"))
            }
            _ => Ok(()),
        }
    }

    /// Under `Live`, a pod that stays keeps a namespace until a pod has started with a shard that is to get it.
    pub(super) fn check_loss(&self, uid: usize, agent: &SimulatedAgent, lost: u8) -> Result<(), String> {
        let is_checked = matches!(self.omitted, None | Some(OmittedSafeguard::StartBeforeReport));
        if lost == 0 || agent.is_fenced_at_once || !is_checked {
            return Ok(());
        }
        let own = agent.held.as_ref().and_then(ShardVersion::name);
        let new_owners = self.history.iter().flat_map(|layout| &layout.shards).filter(|it| it.name() != own);
        let running =
            new_owners.filter(|new_owner| self.started.iter().any(|it| it.name() == new_owner.name()));
        match running.fold(lost, |orphaned, new_owner| orphaned & !self.layouts.visible(new_owner)) {
            0 => Ok(()),
            orphaned => Err(format!(
                "{} loses its writer, pod {uid}, before it has another",
                NAMESPACES[orphaned.trailing_zeros() as usize]
            )),
        }
    }

    /// No write of another shard to the namespace is still to be applied, or could even be made.
    pub(super) fn check_write(
        &self,
        uid: usize,
        namespace: usize,
        owner: &ShardVersion,
    ) -> Result<(), String> {
        let pending =
            self.writes.iter().find(|it| it.namespace == namespace && it.owner.name() != owner.name());
        let able = || {
            self.pods_of_other_shards(owner).find(|(_, it)| it.can_write(namespace, self)).map(|(uid, _)| uid)
        };
        match pending.map(|it| it.uid).or_else(able) {
            Some(other) => Err(format!(
                "{} has two writers: pod {other}, and pod {uid} of {owner:?}",
                NAMESPACES[namespace]
            )),
            None => Ok(()),
        }
    }
}

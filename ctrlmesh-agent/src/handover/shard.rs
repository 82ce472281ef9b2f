//! The shard that a pod holds. It is stored before any request is served under it, and only a handover changes it.

use anyhow::{Context, Result};
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::shard_version::ShardVersion;
use ctrlmesh_policy::assignment::ShardAssignment;
use ctrlmesh_policy::shard::HeldShard;
use tracing::info;

use super::fence::HandoverFence;
use super::relist::RelistState;
use crate::state::StateDir;

/// In the state directory: the [`HeldShard`].
const SHARD_FILE: &str = "shard.json";
const NO_GRANT: &str = "ctrlmesh-manager has yet to say what it may hold; check that it runs";

/// Keeps the shard that a pod holds.
pub struct ShardHolder {
    state: StateDir,
    /// `None` until the pod has started.
    held: Option<HeldShard>,
    /// The shard that the manager lets the pod start with, or why there is none yet.
    grant: Result<ShardVersion, String>,
}

impl ShardHolder {
    /// Reads the shard that the pod took under an earlier agent, if it did.
    pub fn open(state: StateDir) -> Result<Self> {
        let held = state.read(SHARD_FILE)?.map(|record| HeldShard::decode(&record)).transpose();
        let held = held.with_context(|| {
            let path = state.path().join(SHARD_FILE);
            format!("cannot tell this pod's shard from {}; replace the pod", path.display())
        })?;
        Ok(Self { state, held, grant: Err(NO_GRANT.to_owned()) })
    }

    pub fn held(&self) -> Option<&HeldShard> {
        self.held.as_ref()
    }

    /// Takes the shard that the policy gives a pod that holds none, and follows the edits that need no handover.
    pub fn follow(&mut self, assignment: &ShardAssignment) -> Result<()> {
        match HeldShard::follow(self.held.as_ref(), assignment) {
            Some(changed) if self.held.as_ref() != Some(&changed) => self.hold(changed),
            _ => Ok(()),
        }
    }

    /// Starts a pod under the manager with the shard that it has been granted, or returns why it must wait.
    /// `blocker` says what in the policy keeps a pod from starting, given whether it would be unsharded.
    pub fn start<'a>(
        &mut self,
        fence: &HandoverFence,
        assignment: &ShardAssignment,
        blocker: impl FnOnce(bool) -> Option<&'a str>,
    ) -> Result<Option<String>> {
        let is_unsharded =
            self.grant.as_ref().map_or(*assignment == ShardAssignment::Unsharded, |it| it.name().is_none());
        let granted = match (blocker(is_unsharded), &self.grant, assignment) {
            (Some(reason), ..) => return Ok(Some(reason.to_owned())),
            (_, Err(_), ShardAssignment::Undecided(reason)) | (_, Err(reason), _) => {
                return Ok(Some(reason.clone()));
            }
            (_, Ok(granted), _) => granted.clone(),
        };
        self.take(fence, granted)?;
        fence.report_changed.notify_one();
        Ok(None)
    }

    /// Takes up the shard that the orders in `lease` offer. Returns whether the policy must be compiled anew.
    pub fn accept_grant(
        &mut self,
        fence: &HandoverFence,
        relists: &RelistState,
        lease: &AgentLease,
    ) -> Result<bool> {
        let offer = fence.lock().offered_shard(lease).cloned();
        match (&self.held, offer) {
            (Some(held), Some(offer)) => {
                fence.store_former_shards()?;
                let next = HeldShard::from(offer.clone());
                if !held.sees_as(&next) {
                    relists.switch(held, &next)?;
                }
                info!(shard = offer.name(), "handed over: the pod goes on with the new version of its shard");
                self.take(fence, offer).map(|()| true)
            }
            (Some(_), None) => Ok(false),
            (None, offer) => {
                let wait = lease.orders.as_ref().and_then(|orders| match orders.grant {
                    Some(_) => Some("it starts once its Lease has its report of what it has been granted"),
                    None => orders.wait.as_deref(),
                });
                let grant = offer.ok_or_else(|| wait.unwrap_or(NO_GRANT).to_owned());
                Ok(std::mem::replace(&mut self.grant, grant) != self.grant)
            }
        }
    }

    /// Forgets a grant that could not be acted on, so that the next orders count as new.
    pub fn forget_grant(&mut self) {
        self.grant = Err(NO_GRANT.to_owned());
    }

    fn take(&mut self, fence: &HandoverFence, offer: ShardVersion) -> Result<()> {
        self.hold(HeldShard::from(offer.clone()))?;
        fence.lock().accept_shard(offer);
        Ok(())
    }

    fn hold(&mut self, held: HeldShard) -> Result<()> {
        self.state.write(SHARD_FILE, &held.encode()?)?;
        self.held = Some(held);
        Ok(())
    }
}

//! The write fence of a pod under the manager, shared by its requests and the task that renews its Lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ctrlmesh_handover::fence::WriteFence;
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::orders::HandoverProgress;
use ctrlmesh_handover::shard_version::ShardVersion;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::HeldShard;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::state::StateDir;
use crate::upstream::Upstream;

/// In the state directory: the shards that the pod held before a `Live` handover.
const FORMER_FILE: &str = "former-shards.json";
/// In the state directory: whether the last orders let the pod write to the whole cluster, with or without a Lease.
const UNRESTRICTED_FILE: &str = "unrestricted.json";
/// How long a write waits for an agent that has just started to renew its Lease.
const FIRST_RENEWAL: Duration = Duration::from_secs(5);

/// Refuses the writes that the manager's orders or a lapsed Lease forbid, also after a restart.
pub struct HandoverFence {
    fence: Mutex<WriteFence>,
    state: StateDir,
    /// What [`UNRESTRICTED_FILE`] says.
    is_unrestricted: AtomicBool,
    /// Cancelled by the first renewal that lets the pod write.
    first_renewal: CancellationToken,
    /// The apiserver that has the Lease.
    home: Arc<Upstream>,
    /// Told when the last write that a handover waits for has ended.
    pub(super) report_changed: Arc<Notify>,
}

impl HandoverFence {
    /// Goes on from what the last agent of a pod in `namespace` stored. `held` is the shard that the pod holds.
    pub fn open(
        state: StateDir,
        namespace: &str,
        held: Option<&HeldShard>,
        home: Arc<Upstream>,
        report_changed: Arc<Notify>,
    ) -> Result<Self> {
        let former = state.read(FORMER_FILE)?.map(|record| serde_json::from_slice(&record)).transpose();
        let former = former.with_context(|| {
            let path = state.path().join(FORMER_FILE);
            format!("cannot tell what this pod has handed over from {}; replace the pod", path.display())
        })?;
        let held = held.cloned().map(ShardVersion::from);
        let mut fence = WriteFence::new(namespace, held, former.unwrap_or_default(), Instant::now());
        let is_unrestricted = state.read(UNRESTRICTED_FILE)?.is_some_and(|record| record == b"true");
        if is_unrestricted {
            fence.resume_unrestricted();
        }
        let (fence, is_unrestricted, first_renewal) =
            (fence.into(), is_unrestricted.into(), CancellationToken::new());
        Ok(Self { fence, state, is_unrestricted, first_renewal, home, report_changed })
    }

    pub fn lock(&self) -> MutexGuard<'_, WriteFence> {
        self.fence.lock()
    }

    /// Notes that the apiserver has accepted a renewal of the Lease, which reported `progress` at the time `sent`.
    pub fn renewed(&self, progress: &HandoverProgress, sent: Instant) {
        let mut fence = self.lock();
        fence.renewed(progress, sent);
        if !fence.awaits_first_renewal() {
            self.first_renewal.cancel();
        }
    }

    /// Whether writes are refused because the Lease has not been renewed.
    pub fn has_lease_expired(&self) -> bool {
        self.lock().may_write(Instant::now()).is_err()
    }

    /// Gives an agent that has just started the time to renew its Lease.
    pub(super) async fn wait_for_first_renewal(&self) -> Result<(), Refusal> {
        if self.has_lease_expired() {
            // In an outage, that the apiserver cannot be reached is the better explanation.
            self.home.reach().await?;
            let _ = timeout(FIRST_RENEWAL, self.first_renewal.cancelled()).await;
        }
        Ok(())
    }

    /// Stores whether `lease` leaves the pod unrestricted. This must come before its orders are carried out, so that no
    /// fence is confirmed which a restart would forget.
    pub fn store_restriction(&self, lease: &AgentLease) -> Result<()> {
        let is_unrestricted = lease.is_unrestricted();
        if self.is_unrestricted.load(Ordering::Relaxed) != is_unrestricted {
            self.state.write(UNRESTRICTED_FILE, is_unrestricted.to_string().as_bytes())?;
            self.is_unrestricted.store(is_unrestricted, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Stores the shards that the pod has held, the present one included, before it takes another.
    pub(super) fn store_former_shards(&self) -> Result<()> {
        self.state.write(FORMER_FILE, &serde_json::to_vec(&self.lock().former_shards())?)
    }
}

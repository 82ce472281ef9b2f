//! A pod under the manager: it holds what its orders give it, and writes only what they allow.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use ctrlmesh_handover::fence::Custody;
use ctrlmesh_handover::holding::Holding;
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::orders::Progress;
use ctrlmesh_policy::assignment::Assignment;
use ctrlmesh_policy::shard::Held;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{Inner, SHARD_FILE, Store};

/// In the state directory: the shards that the pod held before a `Live` handover.
const FORMER_FILE: &str = "former-shards.json";
/// In the state directory: whether the last orders let the pod write to the whole cluster, with or without a Lease.
const UNRESTRICTED_FILE: &str = "unrestricted.json";

/// What the manager lets a pod start with, or why there is nothing yet.
pub(super) type Grant = Result<Holding, String>;

const NO_GRANT: &str = "ctrlmesh-manager has yet to say what it may hold; check that it runs";

/// What the write path shares with the task that keeps the Lease.
pub struct Charge {
    custody: Mutex<Custody>,
    /// What [`UNRESTRICTED_FILE`] says.
    is_unrestricted: AtomicBool,
    /// Cancelled by the first renewal that lets the pod write.
    pub first_renewal: CancellationToken,
}

impl Charge {
    pub fn custody(&self) -> MutexGuard<'_, Custody> {
        self.custody.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn renewed(&self, progress: &Progress, sent: Instant) {
        let mut custody = self.custody();
        custody.renewed(progress, sent);
        if !custody.is_new() {
            self.first_renewal.cancel();
        }
    }
}

impl Store {
    /// From now on the pod needs orders to start and, unless it is unsharded, a Lease to write.
    pub fn serve_manager(&self) -> Result<()> {
        let former = self.state.read(FORMER_FILE)?.map(|record| serde_json::from_slice(&record)).transpose();
        let former = former.with_context(|| {
            let path = self.state.path().join(FORMER_FILE);
            format!("cannot tell what this pod has handed over from {}; replace the pod", path.display())
        })?;
        let mut inner = self.lock();
        let held = inner.held.clone().map(Holding::from);
        let mut custody =
            Custody::new(&inner.pod.namespace, held, former.unwrap_or_default(), Instant::now());
        let is_unrestricted = self.state.read(UNRESTRICTED_FILE)?.is_some_and(|record| record == b"true");
        if is_unrestricted {
            custody.resume_unrestricted();
        }
        self.charge.get_or_init(|| Charge {
            custody: custody.into(),
            is_unrestricted: is_unrestricted.into(),
            first_renewal: CancellationToken::new(),
        });
        inner.grant = Some(Err(NO_GRANT.to_owned()));
        Ok(())
    }

    /// `None` with a policy file.
    pub fn charge(&self) -> Option<&Charge> {
        self.charge.get()
    }

    pub fn progress(&self) -> Progress {
        let progress = self.charge().map(|charge| charge.custody().progress(Instant::now()));
        Progress { relisting: self.relists.awaited(), ..progress.unwrap_or_default() }
    }

    /// Whether the pod has started, and its writes are refused because its Lease has not been renewed.
    pub fn has_lapsed(&self) -> bool {
        self.has_started() && self.charge().is_some_and(|it| it.custody().may_write(Instant::now()).is_err())
    }

    /// Carries out the orders in `lease`. If it cannot take up the shard that they give, it refuses all writes.
    pub fn obey(&self, lease: &AgentLease) -> Result<()> {
        let Some(charge) = self.charge() else { return Ok(()) };
        // This is stored first, so that no fence is confirmed which a restart would forget.
        let is_unrestricted = lease.is_unrestricted();
        if charge.is_unrestricted.load(Ordering::Relaxed) != is_unrestricted {
            self.state.write(UNRESTRICTED_FILE, is_unrestricted.to_string().as_bytes())?;
            charge.is_unrestricted.store(is_unrestricted, Ordering::Relaxed);
        }
        let mut inner = self.lock();
        let offer = charge.custody().offer(lease).cloned();
        let taken = match (inner.held.clone(), offer) {
            (Some(held), Some(offer)) => self.switch(&mut inner, charge, &held, offer),
            (Some(_), None) => Ok(()),
            (None, offer) => {
                let wait = lease.orders.as_ref().and_then(|orders| match orders.hold {
                    Some(_) => Some("it starts once its Lease has its report of what it has been granted"),
                    None => orders.wait.as_deref(),
                });
                self.take_grant(&mut inner, offer.ok_or_else(|| wait.unwrap_or(NO_GRANT).to_owned()))
            }
        };
        charge.custody().obey(lease);
        taken
    }

    fn take_grant(&self, inner: &mut Inner, grant: Grant) -> Result<()> {
        if inner.grant.replace(grant) == inner.grant {
            return Ok(());
        }
        // Forgotten after a failure, so that it is tried again.
        self.reconsider(inner).inspect_err(|_| inner.grant = Some(Err(NO_GRANT.to_owned())))
    }

    /// Starts the pod with what it has been granted, or says why not. With a policy file it does neither.
    pub(super) fn start(&self, inner: &mut Inner, assignment: &Assignment) -> Result<Option<String>> {
        let (Some(grant), Some(charge)) = (&inner.grant, self.charge()) else { return Ok(None) };
        let is_unsharded =
            grant.as_ref().map_or(*assignment == Assignment::Unsharded, |it| it.name().is_none());
        let granted = match (inner.obstacles.against(&inner.pod, is_unsharded), grant, assignment) {
            (Some(reason), ..) => return Ok(Some(reason.to_owned())),
            (_, Err(_), Assignment::Undecided(reason)) | (_, Err(reason), _) => {
                return Ok(Some(reason.clone()));
            }
            (_, Ok(granted), _) => granted.clone(),
        };
        self.take(inner, charge, granted)?;
        self.news.notify_one();
        Ok(None)
    }

    fn switch(&self, inner: &mut Inner, charge: &Charge, held: &Held, offer: Holding) -> Result<()> {
        self.state.write(FORMER_FILE, &serde_json::to_vec(&charge.custody().past())?)?;
        let next = Held::from(offer.clone());
        if !held.sees_as(&next) {
            self.relists.switch(held, &next)?;
        }
        info!(shard = offer.name(), "handed over: the pod goes on with the new version of its shard");
        self.take(inner, charge, offer)?;
        self.reconsider(inner)
    }

    fn take(&self, inner: &mut Inner, charge: &Charge, offer: Holding) -> Result<()> {
        let held = Held::from(offer.clone());
        self.state.write(SHARD_FILE, &held.encode()?)?;
        inner.held = Some(held);
        charge.custody().take(offer);
        Ok(())
    }
}

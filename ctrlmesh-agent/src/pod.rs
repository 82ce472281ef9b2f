//! One meshed pod: all that its requests are served with.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ctrlmesh_api::report::Leadership;

use crate::drain::Drain;
use crate::pipeline::{Scopes, Unaggregated};
use crate::policy::Store;
use crate::state::StateDir;
use crate::upstream::{Dialer, Upstream};

pub struct Pod {
    pub state: StateDir,
    pub policy: Store,
    pub upstream: Upstream,
    pub scopes: Scopes,
    pub unaggregated: Unaggregated,
    pub drain: Drain,
    leadership: Mutex<Leadership>,
}

impl Pod {
    /// Opens the pod that `ctrlmesh-init` prepared in `state`. It refuses requests until it is given a policy.
    pub fn open(
        identity: ctrlmesh_api::policy::Pod,
        state: StateDir,
        cluster_ca: &Path,
    ) -> anyhow::Result<Self> {
        let installation = state.installation()?;
        let dialer = Dialer::new(&installation.apiserver, cluster_ca)?;
        Ok(Self {
            policy: Store::open(identity, state.clone())?,
            upstream: Upstream::new(dialer),
            scopes: Scopes::default(),
            unaggregated: Unaggregated::default(),
            drain: Drain::default(),
            leadership: Mutex::default(),
            state,
        })
    }

    /// What the operator has done with its renamed lock.
    pub fn leadership(&self) -> MutexGuard<'_, Leadership> {
        self.leadership.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! Policy from the cluster: [`watch`]es the three resources in the pod's namespace, and reports through its
//! [`lease`].
//!
//! Whatever becomes of the apiserver or the manager, what was last in force stays so, also after a restart.

pub mod client;
mod lease;
mod levels;
pub mod watch;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ctrlmesh_api::resource::{CircuitBreaker, FaultInjection, ShardingConfig};
use ctrlmesh_handover::lease::lease_name;
use ctrlmesh_handover::report::Report;
use ctrlmesh_policy::cache::{Change, Mirror};
use ctrlmesh_policy::observed::Kind;
use tokio::task::JoinSet;
use tracing::error;

use self::client::Client;
use self::levels::KeptLevels;
use crate::pod::Pod;

/// In the state directory: the [`Mirror`] that is in force.
const MIRROR_FILE: &str = "resources.json";
const KINDS: usize = 3;

/// Follows the cluster for one pod, until it is dropped.
pub struct Source {
    link: Arc<Link>,
    tasks: JoinSet<()>,
}

/// What the watches and the reporter share.
struct Link {
    pod: Arc<Pod>,
    client: Client,
    namespace: String,
    lease: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    latest: Mirror,
    /// The kinds that this process has listed.
    listed: BTreeSet<String>,
    /// What the store was last given.
    applied: Option<Mirror>,
    levels: KeptLevels,
}

impl Source {
    /// `token` is the file that holds the pod's token.
    pub fn start(pod: &Arc<Pod>, uid: &str, token: PathBuf) -> anyhow::Result<Self> {
        pod.policy.serve_manager()?;
        let identity = pod.policy.pod();
        let stored = pod.state.read(MIRROR_FILE)?.and_then(|stored| Mirror::decode(&stored));
        // A pod that has yet to take its shard must take it from what is true now.
        let resumes = stored.is_some() && pod.policy.has_started();
        let link = Arc::new(Link {
            pod: pod.clone(),
            client: Client::new(pod.upstream.clone(), token),
            lease: lease_name(&identity.name, uid),
            namespace: identity.namespace,
            state: Mutex::new(State {
                latest: stored.unwrap_or_default(),
                levels: KeptLevels::for_pod(uid),
                ..State::default()
            }),
        });
        if resumes {
            link.enforce(&mut link.state());
        }
        let mut tasks = JoinSet::new();
        tasks.spawn(link.clone().follow::<ShardingConfig>());
        tasks.spawn(link.clone().follow::<CircuitBreaker>());
        tasks.spawn(link.clone().follow::<FaultInjection>());
        tasks.spawn(lease::keep(link.clone()));
        Ok(Self { link, tasks })
    }

    /// Tells the manager that no more requests are served, so that the pod's slot is free at once.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        lease::sign_off(&self.link).await;
    }
}

impl Link {
    async fn follow<R: Kind>(self: Arc<Self>) {
        let list = R::url_path(&(), Some(&self.namespace));
        watch::follow(&self.client, &R::plural(&()), &list, |change| self.take_change::<R>(change)).await;
    }

    fn take_change<R: Kind>(&self, change: Change) {
        let mut state = self.state();
        if matches!(change, Change::Listed(_)) {
            state.listed.insert(R::kind(&()).into_owned());
        }
        if R::kind(&()) == "CircuitBreaker" {
            state.levels.apply(&change);
        }
        state.latest.apply::<R>(change);
        self.settle(&mut state);
        state.levels.pass_on(&self.pod.policy);
    }

    fn settle(&self, state: &mut State) {
        let is_due = match &state.applied {
            Some(mirror) => *mirror != state.latest,
            None => state.listed.len() == KINDS,
        };
        if is_due {
            self.enforce(state);
        }
    }

    fn enforce(&self, state: &mut State) {
        let State { latest, applied, .. } = state;
        let stored = serde_json::to_vec(latest)
            .map_err(Into::into)
            .and_then(|it| self.pod.state.write(MIRROR_FILE, &it));
        if let Err(error) = stored {
            error!(error = format!("{error:#}"), "a restart will not remember this policy");
        }
        if let Err(error) = self.pod.policy.apply_resources(latest.resources(), latest.obstacles()) {
            self.pod.policy.note_edit(true, 1);
            return error!(
                error = format!("{error:#}"),
                in_force = "the last good policy",
                "policy rejected"
            );
        }
        let pod = self.pod.policy.pod();
        let known = applied.as_ref().map(|mirror| mirror.held(&pod, None)).unwrap_or_default();
        let held = latest.held(&pod, None);
        let errors: Vec<_> =
            held.iter().filter(|it| !known.contains(it)).filter_map(|it| it.error.as_ref()).collect();
        self.pod.policy.note_edit(held.iter().any(|it| it.error.is_some()), errors.len());
        for error in errors {
            error!(error, in_force = "its last good version, if there was one", "resource rejected");
        }
        *applied = Some(latest.clone());
    }

    fn report(&self) -> Report {
        let mut report = self.pod.policy.report();
        if let Some(mirror) = &self.state().applied {
            report.resources = mirror.held(&self.pod.policy.pod(), report.shard.as_deref());
        }
        let in_force = self.pod.policy.current();
        let (leadership, now) = (self.pod.leadership(), std::time::Instant::now());
        let mut locks = leadership.locks();
        // A shadow's lock is no longer needed once its dry run is over.
        if let Ok(policy) = in_force {
            locks.retain(|used| used.is_among(&policy.locks));
        }
        Report {
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            backend: Some(self.pod.installation.backend),
            webhook: crate::webhook::address(&self.pod),
            clusters: self.pod.clusters.sightings.all(),
            handover: self.pod.policy.progress(),
            stuck: self.pod.stuck_now(),
            locks,
            leader_for_life: leadership.leads_for_life(),
            leader: leadership.leads(now),
            unlisted_locks: leadership.unlisted(now),
            ..report
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! What the watches of a pod's policy share with the task that renews its Lease.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use ctrlmesh_handover::lease::lease_name;
use ctrlmesh_handover::orders::HandoverProgress;
use ctrlmesh_handover::report::AgentReport;
use ctrlmesh_policy::cache::{ResourceCache, ResourceChange};
use ctrlmesh_policy::observed::PolicyResource;
use parking_lot::{Mutex, MutexGuard};
use tracing::error;

use super::levels::KeptLevels;
use crate::kube::client::KubeClient;
use crate::kube::watch;
use crate::pod::Pod;

/// In the state directory: the [`ResourceCache`] that is in force.
const RESOURCES_FILE: &str = "resources.json";

const KINDS: usize = 3;

/// What the watches and the reporter share.
pub(super) struct ManagerLink {
    pub(super) pod: Arc<Pod>,
    pub(super) client: KubeClient,
    pub(super) namespace: String,
    pub(super) lease: String,
    state: Mutex<WatchedResources>,
}

impl ManagerLink {
    /// Puts the stored policy in force, if the pod has started under it. `token` is the file that holds the pod's token.
    pub fn open(pod: &Arc<Pod>, uid: &str, token: PathBuf) -> anyhow::Result<Arc<Self>> {
        let identity = pod.policy.pod();
        let stored = pod.state.read(RESOURCES_FILE)?.and_then(|stored| ResourceCache::decode(&stored));
        // A pod that has yet to take its shard must take it from what is true now.
        let resumes = stored.is_some() && pod.policy.has_started();
        let link = Arc::new(ManagerLink {
            pod: pod.clone(),
            client: KubeClient::new(pod.home.upstream.clone(), token),
            lease: lease_name(&identity.name, uid),
            namespace: identity.namespace,
            state: Mutex::new(WatchedResources {
                latest: stored.unwrap_or_default(),
                levels: KeptLevels::for_pod(uid),
                ..WatchedResources::default()
            }),
        });
        if resumes {
            link.enforce(&mut link.state());
        }
        Ok(link)
    }

    pub(super) async fn follow<R: PolicyResource>(self: Arc<Self>) {
        let list = R::url_path(&(), Some(&self.namespace));
        watch::follow(&self.client, &R::plural(&()), &list, |change| self.take_change::<R>(change)).await;
    }

    fn take_change<R: PolicyResource>(&self, change: ResourceChange) {
        let mut state = self.state();
        if matches!(change, ResourceChange::Listed(_)) {
            state.listed.insert(R::kind(&()).into_owned());
        }
        if R::kind(&()) == "CircuitBreaker" {
            state.levels.apply(&change);
        }
        state.latest.apply::<R>(change);
        self.settle(&mut state);
        state.levels.pass_on(&self.pod.policy, &self.pod.breakers);
    }

    pub(super) fn settle(&self, state: &mut WatchedResources) {
        let is_due = match &state.applied {
            Some(cache) => *cache != state.latest,
            None => state.listed.len() == KINDS,
        };
        if is_due {
            self.enforce(state);
        }
    }

    fn enforce(&self, state: &mut WatchedResources) {
        let WatchedResources { latest, applied, .. } = state;
        let stored = serde_json::to_vec(latest)
            .map_err(Into::into)
            .and_then(|it| self.pod.state.write(RESOURCES_FILE, &it));
        if let Err(error) = stored {
            error!(error = format!("{error:#}"), "a restart will not remember this policy");
        }
        if let Err(error) = self.pod.policy.apply(latest.resources(), latest.start_blockers()) {
            self.pod.policy.note_edit(true, 1);
            return error!(
                error = format!("{error:#}"),
                in_force = "the last good policy",
                "policy rejected"
            );
        }
        self.pod.report_changed.notify_one();
        let pod = self.pod.policy.pod();
        let known = applied.as_ref().map(|cache| cache.applied(&pod, None)).unwrap_or_default();
        let held = latest.applied(&pod, None);
        let errors: Vec<_> =
            held.iter().filter(|it| !known.contains(it)).filter_map(|it| it.error.as_ref()).collect();
        self.pod.policy.note_edit(held.iter().any(|it| it.error.is_some()), errors.len());
        for error in errors {
            error!(error, in_force = "its last good version, if there was one", "resource rejected");
        }
        *applied = Some(latest.clone());
    }

    pub(super) fn report(&self) -> AgentReport {
        let mut report = self.pod.policy.report();
        if let Some(cache) = &self.state().applied {
            report.resources = cache.applied(&self.pod.policy.pod(), report.shard.as_deref());
        }
        let in_force = self.pod.policy.current();
        let (leadership, now) = (self.pod.leadership.lock(), std::time::Instant::now());
        let mut locks = leadership.locks();
        // A shadow's lock is no longer needed once its dry run is over.
        if let Ok(policy) = in_force {
            locks.retain(|used| used.is_among(&policy.locks));
        }
        let progress = self.pod.fence.as_ref().map(|fence| fence.lock().progress(now));
        AgentReport {
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            backend: Some(self.pod.installation.backend),
            webhook: self.pod.webhook_agent(),
            clusters: self.pod.clusters.health.all(),
            handover: HandoverProgress {
                relisting: self.pod.relists.awaited(),
                ..progress.unwrap_or_default()
            },
            breakers: self.pod.breakers.states(&self.pod.policy.resources().breakers),
            stuck: self.pod.stuck_now(),
            locks,
            leader_for_life: leadership.leads_for_life(),
            leader: leadership.leads(now),
            unlisted_locks: leadership.unlisted(now),
            ..report
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, WatchedResources> {
        self.state.lock()
    }
}

#[derive(Default)]
pub(super) struct WatchedResources {
    latest: ResourceCache,
    /// The kinds that this process has listed.
    listed: BTreeSet<String>,
    /// The resources that the policy store was last given.
    applied: Option<ResourceCache>,
    pub(super) levels: KeptLevels,
}

//! Supervises one pod from the main thread: waits for each of its sandboxes, and starts a [`PodWorker`] there unless a
//! newer agent serves the pod.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::context::NodeContext;
use super::hot_restart::{self, ListenerFds};
use super::registered_pod::{RegisteredPod, remove_state_dir};
use super::sandbox::PodSandbox;
use super::worker::PodWorker;

/// How soon the death of a newer agent is noticed. Connections wait for that in the backlog.
const STANDBY_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The task that keeps one pod served, through new sandboxes, failed workers and hot restarts.
pub struct PodSupervisor {
    pub node: Arc<NodeContext>,
    pub registered: Arc<RegisteredPod>,
}

impl PodSupervisor {
    /// Runs until the pod has gone or this agent stops.
    pub async fn run(self) {
        while let Some(sandbox) = self.unless_cancelled(&self.registered.gone, self.await_sandbox()).await {
            let (sandbox, ended) = (Arc::new(sandbox), self.registered.gone.child_token());
            let mut served = pin!(self.keep_served(&sandbox, &ended));
            tokio::select! {
                () = &mut served => {}
                () = self.await_replacement(&sandbox) => {
                    self.registered.with_pod_in_logs(|| info!("the pod has a new sandbox"));
                    ended.cancel();
                    served.await;
                }
            }
        }
        if self.registered.gone.is_cancelled() {
            // The redirect is left to go with the pod's cgroup and namespace. Removing it sooner would let a last
            // request bypass the agent.
            remove_state_dir(&self.registered.state_dir);
            self.registered.with_pod_in_logs(|| info!("the pod has gone"));
        }
    }

    async fn await_sandbox(&self) -> PodSandbox {
        let (NodeContext { finder, cgroup_watcher, .. }, uid) = (&*self.node, &self.registered.spec.uid);
        let mut watch = cgroup_watcher.watch_pod(uid);
        loop {
            let found = finder.find(uid, |cgroup| watch.add_cgroup(cgroup));
            let inherited = || finder.inherit(uid, hot_restart::holder(&self.registered.state_dir)?.thread?);
            if let Some(sandbox) = found.or_else(inherited) {
                return sandbox;
            }
            self.note_unserved();
            watch.pause().await;
        }
    }

    /// Resolves when the container runtime has given the pod a sandbox other than `sandbox`.
    async fn await_replacement(&self, sandbox: &PodSandbox) {
        let (mut watch, mut known_pid) =
            (self.node.cgroup_watcher.watch_pod(&self.registered.spec.uid), None);
        watch.add_cgroup(&sandbox.cgroup);
        while !self.node.finder.is_replaced(sandbox, &mut known_pid) {
            watch.pause().await;
        }
    }

    /// Runs one worker after another in `sandbox`, until `ended` is cancelled or this agent stops.
    async fn keep_served(&self, sandbox: &Arc<PodSandbox>, ended: &CancellationToken) {
        let (mut ports, mut logged) = (ListenerFds::default(), None);
        while self.unless_cancelled(ended, self.await_no_newer_agent()).await.is_some() {
            let (node, registered) = (self.node.clone(), self.registered.clone());
            let worker = PodWorker { node, registered, sandbox: sandbox.clone(), ended: ended.clone() };
            match worker.run(std::mem::take(&mut ports)).await {
                Ok(kept) => (ports, logged) = (kept, None),
                Err(error) => {
                    let error = Some(format!("{error:#}"));
                    if error != logged && !ended.is_cancelled() {
                        self.registered.with_pod_in_logs(|| error!(error, "cannot serve the pod"));
                    }
                    logged = error;
                    self.note_unserved();
                    self.unless_cancelled(ended, sleep(RETRY_INTERVAL)).await;
                }
            }
        }
    }

    /// Waits while a newer agent serves the pod. Just after a hot restart the lock file still names this agent, so that
    /// counts as a newer one too.
    async fn await_no_newer_agent(&self) {
        while hot_restart::holder(&self.registered.state_dir)
            .is_some_and(|holder| holder.started >= self.node.started)
        {
            self.registered.mark_taken_over();
            sleep(STANDBY_INTERVAL).await;
        }
    }

    /// Records that this agent cannot serve the pod yet. That delays this agent's readiness only if an older agent does
    /// serve the pod, and a container runs in it.
    fn note_unserved(&self) {
        let is_served = || {
            hot_restart::holder(&self.registered.state_dir).is_some_and(|it| it.started < self.node.started)
        };
        if !self.registered.is_taken_over()
            && (!is_served() || self.node.finder.has_no_containers(&self.registered.spec.uid))
        {
            self.registered.mark_taken_over();
        }
    }

    /// Runs `work`, or returns `None` as soon as `ended` is cancelled or this agent stops.
    async fn unless_cancelled<T>(
        &self,
        ended: &CancellationToken,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            () = ended.cancelled() => None,
            () = self.node.stopping.cancelled() => None,
            done = work => Some(done),
        }
    }
}

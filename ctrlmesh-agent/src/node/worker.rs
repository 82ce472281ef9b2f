//! Serves one pod on a thread that lives in the pod's network namespace, with a runtime of its own.
//!
//! So every socket that it makes is the pod's, and a connection can belong to no other pod. The kernel shares the
//! processors out between pods, and when the thread ends, all of the pod's tasks and sockets end with it.

use std::future::ready;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ctrlmesh_init::{ExtraIntercepts, InterceptVolumes, PolicyFile};
use ctrlmesh_pod::installation::ADMIN_PORT;
use http::StatusCode;
use nix::sched::{CloneFlags, setns};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::context::NodeContext;
use super::hot_restart::{self, HotRestartCandidate, ListenerFds, PodClaim};
use super::registered_pod::RegisteredPod;
use super::sandbox::PodSandbox;
use crate::inbound::listen;
use crate::pod::{Pod, PodEnvironment};
use crate::policy_source::cluster::ClusterSource;
use crate::policy_source::file::{self, FileSource};
use crate::serve::serve;
use crate::state::StateDir;
use crate::upstream::PodNames;
use crate::{admin, heap};

/// A worker gets as much stack as a sidecar's main thread. Only the pages that are used take memory.
const STACK_BYTES: usize = 8 << 20;
/// How many I/O events a worker's runtime takes in one poll. It allocates room for them all.
const IO_EVENTS: usize = 64;
/// How many threads may compile a pod's policy, and write and read its spooled lists.
const BLOCKING_THREADS: usize = 3;
/// How long requests in flight may still be charged in a hot restart. New connections wait for that in the backlog.
const HOT_RESTART_GRACE: Duration = Duration::from_secs(1);
/// How long a failure is shown to the pod before the next try.
const FAILURE_SHOWN_FOR: Duration = Duration::from_secs(2);

/// One attempt to serve a pod in one of its sandboxes.
pub struct PodWorker {
    pub node: Arc<NodeContext>,
    pub registered: Arc<RegisteredPod>,
    pub sandbox: Arc<PodSandbox>,
    /// Cancelled when the pod or this sandbox has gone, so that no request is worth finishing.
    pub ended: CancellationToken,
}

/// A pod that this worker accepts no more connections for.
struct DrainingPod {
    pod: Arc<Pod>,
    /// Copies of the pod's listeners, if a newer agent has taken them.
    kept: ListenerFds,
}

impl PodWorker {
    /// Serves the pod until its sandbox has ended, this agent stops, or a newer one asks for it. Its thread then drains,
    /// which nothing but the agent's exit waits for: the pod may have to be taken back meanwhile.
    pub async fn run(self, kept: ListenerFds) -> Result<ListenerFds> {
        let ((report, outcome), task_token) = (oneshot::channel(), self.node.work.token());
        let work = move || {
            self.registered.with_pod_in_logs(|| self.work(kept, |outcome| drop(report.send(outcome))));
            drop(task_token);
        };
        let thread = thread::Builder::new().name("pod".to_owned()).stack_size(STACK_BYTES);
        thread.spawn(work).context("cannot start a thread")?;
        outcome.await.context("its thread panicked")?
    }

    fn work(&self, kept: ListenerFds, report: impl FnOnce(Result<ListenerFds>)) {
        let runtime = match self.enter() {
            Ok(runtime) => runtime,
            Err(error) => return report(Err(error)),
        };
        // The install comes before the claim, so that an older agent keeps a pod that this one cannot redirect.
        match self.install().and_then(|()| runtime.block_on(Box::pin(self.serve(kept)))) {
            Ok(DrainingPod { pod, kept }) => {
                report(Ok(kept));
                let deadline = Duration::from_secs(self.node.options.drain_seconds.into());
                if let Some(cut) =
                    runtime.block_on(self.ended.run_until_cancelled(pod.drain.finish(deadline)))
                {
                    info!(connections_cut = cut, "drained");
                }
            }
            Err(error) => {
                runtime.block_on(Box::pin(self.ended.run_until_cancelled(serve_failure_reason(&error))));
                report(Err(error));
            }
        }
    }

    /// Moves this thread into the pod's network namespace, and builds its runtime.
    fn enter(&self) -> Result<Runtime> {
        setns(&self.sandbox.network, CloneFlags::CLONE_NEWNET)
            .context("cannot enter the pod's network namespace, which takes CAP_SYS_ADMIN")?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        Ok(runtime
            .enable_io()
            .enable_time()
            .max_io_events_per_tick(IO_EVENTS)
            .max_blocking_threads(BLOCKING_THREADS)
            .thread_keep_alive(heap::THREAD_KEEP_ALIVE)
            .build()?)
    }

    /// Installs the redirect. That runs on a short-lived thread, which inherits the namespace, so that the deep stack
    /// that it needs is freed afterwards.
    fn install(&self) -> Result<()> {
        let NodeContext { apiserver, options, .. } = &*self.node;
        let extras = self.extras()?;
        let install = || {
            ctrlmesh_init::install_from_node(
                self.registered.spec.backend,
                &self.sandbox.cgroup,
                apiserver,
                &options.node_ip,
                &self.registered.state_dir,
                &extras,
                self.registered.spec.keep_cluster_ca,
            )
        };
        thread::scope(|scope| {
            let installing = thread::Builder::new()
                .spawn_scoped(scope, || self.registered.with_pod_in_logs(install))
                .context("cannot start a thread")?;
            installing.join().map_err(|_| anyhow!("the install panicked"))?.map(drop)
        })
    }

    async fn serve(&self, kept: ListenerFds) -> Result<DrainingPod> {
        let agent = HotRestartCandidate { started: self.node.started, network: self.sandbox.network_id };
        // The pod is opened once before the claim, so that an older agent keeps a pod that this one cannot open. The
        // breakers are read again after the claim.
        if hot_restart::holder(&self.registered.state_dir).is_some() {
            self.open()?;
        }
        let installation = StateDir::new(self.registered.state_dir.clone()).installation()?;
        let claim = PodClaim::take(&self.registered.state_dir, agent, kept, &installation)?;
        let pod = Arc::new(self.open()?);
        let (files, cluster) = self.follow_policy(&pod)?;
        let followers = serve(&pod, claim.pod_listeners.clone())?;
        info!(backend = %installation.backend, "enrolled");

        let successor = tokio::select! {
            () = self.ended.cancelled() => None,
            () = self.node.stopping.cancelled() => None,
            successor = claim.successor() => Some(successor),
            () = admin::serve_pod(claim.admin.clone(), pod.clone()) => None,
            () = self.registered.answer_scrapes(&pod) => None,
            never = files.follow() => match never {},
        };
        drop(followers);
        // Only a pod that has ended makes a last report. Otherwise the operator lives on, and must keep its slot.
        if let Some(cluster) = cluster
            && self.registered.gone.is_cancelled()
            && pod.drain.finish(HOT_RESTART_GRACE).await == 0
        {
            Box::pin(cluster.stop()).await;
        }
        if successor.is_some() {
            pod.drain.finish(HOT_RESTART_GRACE).await;
        }
        // From here on, another agent may have the pod's files.
        pod.breakers.retire();
        Ok(DrainingPod {
            kept: successor.map(|successor| claim.hand_to(&successor)).unwrap_or_default(),
            pod,
        })
    }

    /// Reads the pod's identity and state. It writes nothing, so it is safe while another agent serves the pod.
    fn open(&self) -> Result<Pod> {
        let member = &self.registered.spec;
        let volumes = member.volumes(&self.node.options.kubelet_pods_dir);
        let labels = file::read_labels(&volumes.labels).context("is --kubelet-pods-dir kubelet's?")?;
        let identity = ctrlmesh_api::pod::PodIdentity {
            name: member.name.clone(),
            namespace: member.namespace.clone(),
            labels,
        };
        let state = StateDir::new(self.registered.state_dir.clone());
        let hosts_file = member.hosts_file(&self.node.options.kubelet_pods_dir);
        let environment = PodEnvironment {
            cluster_ca: &volumes.account.join("ca.crt"),
            volumes: self.extras()?.volumes,
            names: Some(PodNames { hosts_file, namespace: member.namespace.clone() }),
            budget_limits: Some(self.node.budget_limits),
            is_managed: volumes.policy.is_none(),
        };
        Pod::open(identity, state, environment)
    }

    fn extras(&self) -> Result<ExtraIntercepts> {
        let asked = self.registered.spec.intercepts(&self.node.options.kubelet_pods_dir);
        let (intercepts, volumes) =
            asked.map_err(|why| anyhow!("cannot intercept what it asks for: {why}"))?;
        let (files, namespace) = (
            self.registered.spec.volumes(&self.node.options.kubelet_pods_dir),
            self.registered.spec.namespace.clone(),
        );
        let policy = files.policy.map(|path| PolicyFile { path, labels: files.labels, namespace });
        Ok(ExtraIntercepts { intercepts, volumes: InterceptVolumes(volumes), policy })
    }

    fn follow_policy<'a>(&self, pod: &'a Arc<Pod>) -> Result<(FileSource<'a>, Option<ClusterSource>)> {
        let member = &self.registered.spec;
        let volumes = member.volumes(&self.node.options.kubelet_pods_dir);
        let cluster = match volumes.policy {
            Some(_) => None,
            None => Some(ClusterSource::start(pod, &member.uid, volumes.account.join("token"))?),
        };
        let files = FileSource::start(&pod.policy, &pod.state, volumes.policy, volumes.labels)?;
        Ok((files, cluster))
    }
}

/// Shows `error` on the pod's admin port for a moment, where `ctrlmesh-init wait` reads it. If another agent has the
/// port, this only waits, which gives that agent time to claim the pod.
async fn serve_failure_reason(error: &anyhow::Error) {
    let reason = format!("the node's agent cannot serve this pod: {error:#}");
    match listen::on_loopback(ADMIN_PORT) {
        Ok(listeners) => {
            let answer = move |_: &admin::AdminRequest<'_>| {
                ready(admin::text(StatusCode::SERVICE_UNAVAILABLE, &reason))
            };
            let _ = timeout(FAILURE_SHOWN_FOR, admin::serve(listeners, answer)).await;
        }
        Err(_) => sleep(FAILURE_SHOWN_FOR).await,
    }
}

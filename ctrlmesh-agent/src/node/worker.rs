//! One pod's thread. It lives in the pod's network namespace, with a runtime of its own.
//!
//! So every socket that it makes is the pod's, and a connection can belong to no other pod. The kernel shares the
//! processors out between pods, and when the thread ends, all of the pod's tasks and sockets end with it.

use std::future::ready;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ctrlmesh_init::{BackendChoice, Extras, PolicyFile, Volumes};
use ctrlmesh_pod::inject;
use ctrlmesh_pod::installation::ADMIN_PORT;
use http::StatusCode;
use nix::sched::{CloneFlags, setns};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::handover::{self, Claim, Claimant, Ports};
use super::roster::Seat;
use super::sandbox::Sandbox;
use super::Node;
use crate::admin;
use crate::inbound::listen;
use crate::pod::{Pod, Surroundings};
use crate::policy::{cluster, file};
use crate::state::StateDir;
use crate::upstream::PodNames;

/// As much as a sidecar's main thread has. Only the pages that are used take memory.
const STACK_BYTES: usize = 8 << 20;
/// The runtime keeps room for this many.
const IO_EVENTS: usize = 64;
/// Those that write and read its spooled lists.
const DISK_THREADS: usize = 2;
/// How long requests in flight may still be charged in a handover. New connections wait for that in the backlog.
const HANDOVER_GRACE: Duration = Duration::from_secs(1);
/// How long a failure is shown to the pod before the next try.
const EXPLAIN_FOR: Duration = Duration::from_secs(2);

pub struct Worker {
    pub node: Arc<Node>,
    pub seat: Arc<Seat>,
    pub sandbox: Arc<Sandbox>,
    /// The pod or this sandbox has gone, so nothing is worth finishing.
    pub ended: CancellationToken,
}

/// A pod that this worker accepts no more connections for.
struct Retired {
    pod: Arc<Pod>,
    /// Its ports, if it was handed over.
    kept: Ports,
}

impl Worker {
    /// Serves the pod until its sandbox has ended, this agent stops, or a newer one asks for it. Its thread then drains,
    /// which nothing but the agent's exit waits for: the pod may have to be taken back meanwhile.
    pub async fn run(self, kept: Ports) -> Result<Ports> {
        let ((report, outcome), at_work) = (oneshot::channel(), self.node.work.token());
        let work = move || {
            self.seat.logging(|| self.work(kept, |outcome| drop(report.send(outcome))));
            drop(at_work);
        };
        let thread = thread::Builder::new().name("pod".to_owned()).stack_size(STACK_BYTES);
        thread.spawn(work).context("cannot start a thread")?;
        outcome.await.context("its thread panicked")?
    }

    fn work(&self, kept: Ports, report: impl FnOnce(Result<Ports>)) {
        let runtime = match self.enter() {
            Ok(runtime) => runtime,
            Err(error) => return report(Err(error)),
        };
        // Before the claim, so that an older agent keeps a pod that this one cannot redirect.
        match self.install().and_then(|()| runtime.block_on(Box::pin(self.serve(kept)))) {
            Ok(Retired { pod, kept }) => {
                report(Ok(kept));
                let deadline = Duration::from_secs(self.node.options.drain_seconds.into());
                if let Some(cut) =
                    runtime.block_on(self.ended.run_until_cancelled(pod.drain.finish(deadline)))
                {
                    info!(connections_cut = cut, "drained");
                }
            }
            Err(error) => {
                runtime.block_on(Box::pin(self.ended.run_until_cancelled(explain(&error))));
                report(Err(error));
            }
        }
    }

    fn enter(&self) -> Result<Runtime> {
        setns(&self.sandbox.network, CloneFlags::CLONE_NEWNET)
            .context("cannot enter the pod's network namespace, which takes CAP_SYS_ADMIN")?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        Ok(runtime
            .enable_io()
            .enable_time()
            .max_io_events_per_tick(IO_EVENTS)
            .max_blocking_threads(DISK_THREADS)
            .build()?)
    }

    /// On a thread of its own, which inherits the namespace and takes its deep stack away with it.
    fn install(&self) -> Result<()> {
        let backend = match self.seat.member.backend {
            inject::BackendChoice::Auto => BackendChoice::Auto,
            inject::BackendChoice::Ebpf => BackendChoice::Ebpf,
            inject::BackendChoice::Iptables => BackendChoice::Iptables,
        };
        let Node { apiserver, options, .. } = &*self.node;
        let extras = self.extras()?;
        let install = || {
            ctrlmesh_init::install_from_node(
                backend,
                &self.sandbox.cgroup,
                apiserver,
                &options.node_ip,
                &self.seat.state,
                &extras,
                self.seat.member.keep_cluster_ca,
            )
        };
        thread::scope(|scope| {
            let installing = thread::Builder::new()
                .spawn_scoped(scope, || self.seat.logging(install))
                .context("cannot start a thread")?;
            installing.join().map_err(|_| anyhow!("the install panicked"))?.map(drop)
        })
    }

    async fn serve(&self, kept: Ports) -> Result<Retired> {
        let claimant = Claimant { started: self.node.started, network: self.sandbox.network_id };
        // A trial, so that an older agent keeps a pod that this one cannot open. The breakers are read again
        // once they are ours.
        if handover::holder(&self.seat.state).is_some() {
            self.open()?;
        }
        let installation = StateDir::new(self.seat.state.clone()).installation()?;
        let claim = Claim::take(&self.seat.state, claimant, kept, &installation)?;
        let pod = Arc::new(self.open()?);
        let (files, cluster) = self.follow_policy(&pod)?;
        let followers = pod.serve(claim.doors.clone())?;
        info!(backend = %installation.backend, "enrolled");

        let successor = tokio::select! {
            () = self.ended.cancelled() => None,
            () = self.node.stopping.cancelled() => None,
            successor = claim.successor() => Some(successor),
            () = admin::serve_pod(claim.admin.clone(), pod.clone()) => None,
            () = self.seat.answer_for(&pod) => None,
            never = files.follow(&pod.policy) => match never {},
        };
        drop(followers);
        // Only a pod that has ended makes a last report. Otherwise the operator lives on, and must keep its slot.
        if let Some(cluster) = cluster
            && self.seat.gone.is_cancelled()
            && pod.drain.finish(HANDOVER_GRACE).await == 0
        {
            Box::pin(cluster.stop()).await;
        }
        if successor.is_some() {
            pod.drain.finish(HANDOVER_GRACE).await;
        }
        // From here on, another agent may have the pod's files.
        pod.policy.breakers.retire();
        Ok(Retired { kept: successor.map(|successor| claim.hand_to(&successor)).unwrap_or_default(), pod })
    }

    /// Writes nothing.
    fn open(&self) -> Result<Pod> {
        let member = &self.seat.member;
        let volumes = member.volumes(&self.node.options.kubelet_pods_dir);
        let labels = file::read_labels(&volumes.labels).context("is --kubelet-pods-dir kubelet's?")?;
        let identity = ctrlmesh_api::pod::PodIdentity {
            name: member.name.clone(),
            namespace: member.namespace.clone(),
            labels,
        };
        let state = StateDir::new(self.seat.state.clone());
        let hosts_file = member.hosts_file(&self.node.options.kubelet_pods_dir);
        let surroundings = Surroundings {
            cluster_ca: &volumes.account.join("ca.crt"),
            volumes: self.extras()?.volumes,
            names: Some(PodNames { hosts_file, namespace: member.namespace.clone() }),
            allowance: Some(self.node.allowance),
        };
        Pod::open(identity, state, surroundings)
    }

    fn extras(&self) -> Result<Extras> {
        let asked = self.seat.member.intercepts(&self.node.options.kubelet_pods_dir);
        let (intercepts, volumes) =
            asked.map_err(|why| anyhow!("cannot intercept what it asks for: {why}"))?;
        let (files, namespace) = (
            self.seat.member.volumes(&self.node.options.kubelet_pods_dir),
            self.seat.member.namespace.clone(),
        );
        let policy = files.policy.map(|path| PolicyFile { path, labels: files.labels, namespace });
        Ok(Extras { intercepts, volumes: Volumes(volumes), policy })
    }

    fn follow_policy(&self, pod: &Arc<Pod>) -> Result<(file::Source, Option<cluster::Source>)> {
        let member = &self.seat.member;
        let volumes = member.volumes(&self.node.options.kubelet_pods_dir);
        let cluster = match volumes.policy {
            Some(_) => None,
            None => Some(cluster::Source::start(pod, &member.uid, volumes.account.join("token"))?),
        };
        let files = file::Source::start(&pod.policy, volumes.policy, volumes.labels)?;
        Ok((files, cluster))
    }
}

/// Tells `ctrlmesh-init wait` what it is waiting for. If another agent has the port, that has the time to take the pod.
async fn explain(error: &anyhow::Error) {
    let reason = format!("the node's agent cannot serve this pod: {error:#}");
    match listen::on_loopback(ADMIN_PORT) {
        Ok(listeners) => {
            let answer = move |_: &str, _| ready(admin::text(StatusCode::SERVICE_UNAVAILABLE, &reason));
            let _ = timeout(EXPLAIN_FOR, admin::serve(listeners, answer)).await;
        }
        Err(_) => sleep(EXPLAIN_FOR).await,
    }
}

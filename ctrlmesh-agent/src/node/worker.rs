//! One pod's thread. It lives in the pod's network namespace, with a runtime of its own.
//!
//! So every socket that it makes is the pod's, and a connection can belong to no other pod. The kernel shares the
//! processors out between pods, and when the thread ends, all of the pod's tasks and sockets end with it.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ctrlmesh_api::inject;
use ctrlmesh_api::installation::ADMIN_PORT;
use ctrlmesh_init::BackendChoice;
use http::StatusCode;
use nix::sched::{CloneFlags, setns};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Span, info};

use super::Node;
use super::handover::{self, Claim, Claimant};
use super::roster::Seat;
use super::sandbox::Sandbox;
use crate::admin;
use crate::inbound::{Proxy, listen};
use crate::pod::Pod;
use crate::policy::{cluster, file};
use crate::state::StateDir;

/// As much as a sidecar's main thread has. Only the pages that are used take memory.
const STACK_BYTES: usize = 8 << 20;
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

impl Worker {
    /// Serves the pod until its sandbox has ended, this agent stops, or a newer one has it.
    pub async fn run(self) -> Result<()> {
        let ((report, outcome), span) = (oneshot::channel(), Span::current());
        let thread = thread::Builder::new().name("pod".to_owned()).stack_size(STACK_BYTES);
        thread.spawn(move || report.send(span.in_scope(|| self.work()))).context("cannot start a thread")?;
        outcome.await.context("its thread panicked")?
    }

    fn work(&self) -> Result<()> {
        if handover::holder(&self.state()).is_some_and(|holder| holder > self.node.started) {
            return Ok(());
        }
        setns(&self.sandbox.network, CloneFlags::CLONE_NEWNET)
            .context("cannot enter the pod's network namespace, which takes CAP_SYS_ADMIN")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // Before the claim, so that an older agent keeps a pod that this one cannot redirect.
        let outcome = self.install().and_then(|()| runtime.block_on(self.serve()));
        if let Err(error) = &outcome {
            runtime.block_on(self.ended.run_until_cancelled(explain(error)));
        }
        outcome
    }

    /// On a thread of its own, which inherits the namespace and takes its deep stack away with it.
    fn install(&self) -> Result<()> {
        let backend = match self.seat.member.backend {
            inject::BackendChoice::Auto => BackendChoice::Auto,
            inject::BackendChoice::Ebpf => BackendChoice::Ebpf,
            inject::BackendChoice::Iptables => BackendChoice::Iptables,
        };
        let (Node { apiserver, options, .. }, span) = (&*self.node, Span::current());
        let install = || {
            let _entered = span.enter();
            ctrlmesh_init::install_from_node(
                backend,
                &self.sandbox.cgroup,
                apiserver,
                &options.node_ip,
                &self.state(),
            )
        };
        thread::scope(|scope| scope.spawn(install).join())
            .map_err(|_| anyhow!("the install panicked"))?
            .map(drop)
    }

    async fn serve(&self) -> Result<()> {
        let claimant = Claimant { started: self.node.started, network: self.sandbox.network_id };
        // A trial, so that an older agent keeps a pod that this one cannot open. The breakers are read again
        // once they are ours.
        if handover::holder(&self.state()).is_some() {
            Proxy::new(&self.open()?.state, Vec::new())?;
        }
        let claim = Claim::take(&self.state(), claimant)?;
        let pod = Arc::new(self.open()?);
        let (files, cluster) = self.follow_policy(&pod)?;
        Proxy::new(&pod.state, claim.proxy.clone())?.serve(&pod);
        self.seat.serves(&pod);
        info!(backend = %pod.backend, "enrolled");

        let successor = tokio::select! {
            () = self.ended.cancelled() => return Ok(()),
            () = self.node.stopping.cancelled() => None,
            successor = claim.successor() => Some(successor),
            () = admin::serve_pod(claim.admin.clone(), pod.clone()) => None,
            never = files.follow(&pod.policy) => match never {},
        };
        // With no last report: the operator lives on, and must keep its slot.
        drop(cluster);
        if successor.is_some() {
            pod.drain.finish(HANDOVER_GRACE).await;
        }
        // From here on, another agent may have the pod's files.
        pod.policy.breakers.retire();
        match successor {
            Some(successor) => claim.hand_to(&successor).map(|()| info!("handed over"))?,
            None => drop(claim),
        }
        let deadline = Duration::from_secs(self.node.options.drain_seconds.into());
        let cut = self.ended.run_until_cancelled(pod.drain.finish(deadline)).await;
        info!(connections_cut = cut, "drained");
        Ok(())
    }

    /// Writes nothing.
    fn open(&self) -> Result<Pod> {
        let member = &self.seat.member;
        let volumes = member.volumes(&self.node.options.kubelet_pods_dir);
        let labels = file::read_labels(&volumes.labels).context("is --kubelet-pods-dir kubelet's?")?;
        let identity = ctrlmesh_api::policy::Pod {
            name: member.name.clone(),
            namespace: member.namespace.clone(),
            labels,
        };
        Pod::open(identity, StateDir::new(self.state()), &volumes.account.join("ca.crt"))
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

    fn state(&self) -> PathBuf {
        self.node.states.join(&self.seat.member.uid)
    }
}

/// Tells `ctrlmesh-init wait` what it is waiting for, unless another agent has the port.
async fn explain(error: &anyhow::Error) {
    let reason = format!("the node's agent cannot serve this pod: {error:#}");
    if let Ok(listeners) = listen::on_loopback(ADMIN_PORT) {
        let answer = move |_: &str, _| admin::text(StatusCode::SERVICE_UNAVAILABLE, &reason);
        let _ = timeout(EXPLAIN_FOR, admin::serve(listeners, answer)).await;
    }
}

//! Starts all that serves one pod's traffic.

use std::sync::Arc;

use anyhow::Result;
use rustls::sign::SingleCertAndKey;
use tokio::task::JoinSet;

use crate::clusters::KubeconfigFollower;
use crate::inbound::listen::{PodListeners, PortListeners};
use crate::inbound::{self, ConnectionLimiter};
use crate::pipeline::ApiserverHandler;
use crate::pod::Pod;
use crate::{descriptors, egress, tls, webhook};

/// Serves the pod until it drains. By the time that this returns, the files that the operator reads are in place.
/// They are kept up to date until the result is dropped.
pub fn serve(pod: &Arc<Pod>, pod_listeners: PodListeners) -> Result<JoinSet<()>> {
    pod.plan.iter().try_for_each(|plan| plan.begin(&pod.state))?;
    let mut tasks = JoinSet::new();
    let kubeconfigs = KubeconfigFollower {
        clusters: pod.clusters.clone(),
        installation: pod.installation.clone(),
        state: pod.state.clone(),
        volumes: pod.volumes.clone(),
        resolver: pod.resolver.clone(),
        budget: pod.budget.clone(),
    };
    kubeconfigs.start(&mut tasks)?;
    egress::serve(pod, pod_listeners.egress, &mut tasks)?;
    webhook::serve(pod, pod_listeners.webhook, &mut tasks)?;
    serve_home(pod, pod_listeners.proxy)?;
    Ok(tasks)
}

/// Serves the connections to the pod's own apiserver.
fn serve_home(pod: &Arc<Pod>, listeners: PortListeners) -> Result<()> {
    let tls = tls::acceptor(Arc::new(SingleCertAndKey::from(pod.certificate.clone())), None)?;
    let (limiter, owner) = (ConnectionLimiter::start(descriptors::limit()), pod.clone());
    inbound::accept(listeners, &limiter, pod.budget.as_ref(), &pod.drain, move |stream, connection| {
        let (tls, handler) = (tls.clone(), Arc::new(ApiserverHandler { pod: owner.clone(), remote: None }));
        async move { connection.serve_tls(stream, &tls, |_| handler).await }
    });
    Ok(())
}

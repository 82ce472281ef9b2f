//! The controller's loop: it runs the watches and the labeller, and reconciles the namespaces in the queue.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kube::Client;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::caches::ClusterCaches;
use super::handover_timer::HandoverTimer;
use super::prometheus::PrometheusClient;
use super::queue::NamespaceQueue;
use super::reconcile::NamespaceReconciler;
use crate::apiserver::is_conflict;
use crate::labeller::{Labeller, LabellerOptions};
use crate::metrics::ManagerMetrics;
use crate::threads::on_own_thread;

/// How often namespaces are reconciled for the changes that no watch reports: a Lease that expires, a workload's
/// size, or a ServiceAccount's permissions.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);
/// The least time between two reconciles of a namespace, so that a burst of reports becomes one write.
const MIN_RECONCILE_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_RECONCILES: usize = 16;

/// Runs for ever. It starts from fresh lists, so that a new leader sees all the writes of the last one.
pub async fn run(
    client: Client,
    prometheus: PrometheusClient,
    labelling: &LabellerOptions,
    serves_webhooks: bool,
    metrics: Arc<ManagerMetrics>,
) -> Infallible {
    let _leading = metrics.lead();
    let (caches, queue) = (ClusterCaches::default(), NamespaceQueue::new(metrics.clone()));
    let reconciler = Arc::new(NamespaceReconciler::new(client.clone(), prometheus, serves_webhooks));
    let resync = async {
        loop {
            sleep(RESYNC_INTERVAL).await;
            caches.namespaces_to_resync().into_iter().for_each(|namespace| queue.push(namespace));
            let with_webhooks =
                timeout(RESYNC_INTERVAL, reconciler.namespaces_with_webhooks()).await.unwrap_or_default();
            with_webhooks.into_iter().for_each(|namespace| queue.push(namespace));
        }
    };
    caches.set_labelling(labelling.unknown_progress(), &queue);
    let label = async {
        caches.wait_until_synced().await;
        let labeller = Labeller::new(client.clone(), labelling);
        labeller.run(|resource| caches.wants_labels(resource), |it| caches.set_labelling(it, &queue)).await
    };
    tokio::select! {
        never = label => never,
        never = caches.watch(&client, &queue) => never,
        never = process_queue(&caches, &queue, &reconciler, &metrics) => never,
        never = resync => never,
    }
}

async fn process_queue(
    caches: &ClusterCaches,
    queue: &NamespaceQueue,
    reconciler: &Arc<NamespaceReconciler>,
    metrics: &ManagerMetrics,
) -> Infallible {
    let handovers = HandoverTimer::default();
    caches.wait_until_synced().await;
    let mut running = FuturesUnordered::new();
    loop {
        tokio::select! {
            namespace = queue.take(), if running.len() < MAX_CONCURRENT_RECONCILES => {
                running.push(reconcile_one(namespace, caches, queue, reconciler, &handovers, metrics));
            }
            Some(()) = running.next() => {}
        }
    }
}

/// Reconciles `namespace` on a thread of its own, and queues it again if that fails: at once after a conflict,
/// otherwise after a delay.
async fn reconcile_one(
    namespace: String,
    caches: &ClusterCaches,
    queue: &NamespaceQueue,
    reconciler: &Arc<NamespaceReconciler>,
    handovers: &HandoverTimer,
    metrics: &ManagerMetrics,
) {
    let started = Instant::now();
    let (reconciler, snapshot, rbac) =
        (reconciler.clone(), caches.snapshot(&namespace), caches.rbac(&namespace));
    handovers.observe(&snapshot, metrics);
    let reconcile = on_own_thread(async move || reconciler.reconcile(snapshot, rbac).await);
    let errors = timeout(RECONCILE_TIMEOUT, reconcile).await;
    let errors = errors.unwrap_or_else(|_| vec![anyhow::anyhow!("the apiserver did not answer in time")]);
    let result = match errors.as_slice() {
        [] => "success",
        errors if errors.iter().all(is_conflict) => "conflict",
        _ => "error",
    };
    metrics.reconciles.get_or_create(&[("result", result)]).inc();
    metrics.reconcile_duration.observe(started.elapsed().as_secs_f64());
    for error in &errors {
        let text = format!("{error:#}");
        if is_conflict(error) {
            debug!(namespace, error = text, "another writer came first");
            queue.push(namespace.clone());
        } else {
            warn!(namespace, error = text, "cannot reconcile; will retry");
            queue.push_after(namespace.clone(), RETRY_DELAY);
        }
    }
    queue.finish(&namespace, MIN_RECONCILE_INTERVAL);
}

//! What the leader does: it watches the cluster, and reconciles each namespace in which something changed.
//!
//! A namespace is reconciled whole, because its pods, reports and resources all bear on each other. The
//! decisions are in [`ctrlmesh_control`].

mod cache;
mod grants;
mod prometheus;
mod queue;
mod reconcile;
mod rollout;
mod unmeshed;
mod world;
mod write;

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kube::Client;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

pub use self::prometheus::Prometheus;
use self::queue::Queue;
use self::reconcile::Reconciler;
use self::world::World;
pub use self::write::{MANAGER, explain, is_denied, post};
use crate::labeller::{self, Labeller};

/// How soon what no watch tells of is noticed: a Lease that lapses, a workload's size, an account's rights.
const RESYNC: Duration = Duration::from_secs(10);
/// The least time between two passes over a namespace, in which a burst of reports becomes one write.
const PAUSE: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const PASS_TIMEOUT: Duration = Duration::from_secs(30);
const CONCURRENT_PASSES: usize = 16;

/// Starts from fresh lists, so that a new leader sees all that the last one did.
pub async fn run(
    client: Client,
    prometheus: Prometheus,
    labelling: &labeller::Settings,
    serves_webhooks: bool,
) -> Infallible {
    let (world, queue) = (World::default(), Queue::default());
    let reconciler = Reconciler::new(client.clone(), &world, prometheus, serves_webhooks);
    let resync = async {
        loop {
            sleep(RESYNC).await;
            world.namespaces().into_iter().for_each(|namespace| queue.push(namespace));
            let hooked = timeout(RESYNC, reconciler.namespaces_with_webhooks()).await.unwrap_or_default();
            hooked.into_iter().for_each(|namespace| queue.push(namespace));
        }
    };
    world.set_labelling(labelling.unknown(), &queue);
    let label = async {
        world.listed().await;
        let labeller = Labeller::new(client.clone(), labelling);
        labeller.run(|resource| world.wants_labels(resource), |it| world.set_labelling(it, &queue)).await
    };
    tokio::select! {
        never = label => never,
        never = world.follow(&client, &queue) => never,
        never = work(&world, &queue, &reconciler) => never,
        never = resync => never,
    }
}

async fn work(world: &World, queue: &Queue, reconciler: &Reconciler<'_>) -> Infallible {
    world.listed().await;
    let mut passes = FuturesUnordered::new();
    loop {
        tokio::select! {
            namespace = queue.take(), if passes.len() < CONCURRENT_PASSES => {
                passes.push(pass(namespace, queue, reconciler));
            }
            Some(()) = passes.next() => {}
        }
    }
}

async fn pass(namespace: String, queue: &Queue, reconciler: &Reconciler<'_>) {
    let errors = timeout(PASS_TIMEOUT, reconciler.reconcile(&namespace)).await;
    let errors = errors.unwrap_or_else(|_| vec![anyhow::anyhow!("the apiserver did not answer in time")]);
    for error in &errors {
        let text = format!("{error:#}");
        if write::is_race(error) {
            debug!(namespace, error = text, "another writer came first");
            queue.push(namespace.clone());
        } else {
            warn!(namespace, error = text, "cannot reconcile; will retry");
            queue.push_after(namespace.clone(), RETRY_DELAY);
        }
    }
    queue.finish(&namespace, PAUSE);
}

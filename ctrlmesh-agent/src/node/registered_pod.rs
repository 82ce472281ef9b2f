//! What the registry, the supervisor and the worker share about one pod.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, io};

use ctrlmesh_pod::node::NodeModePod;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::logging;
use crate::metrics::MetricsSnapshot;
use crate::pod::Pod;

/// A pod whose thread takes longer is left out of a scrape. Prometheus gives all of them 10 s.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(3);

/// One meshed pod of this node, whether or not it is enrolled yet.
pub struct RegisteredPod {
    pub spec: NodeModePod,
    /// The pod's state directory.
    pub state_dir: PathBuf,
    /// Sends requests for metrics to the pod's worker while one serves it, so that the main thread never waits for one
    /// of the pod's locks.
    scrapes: Mutex<Option<mpsc::Sender<oneshot::Sender<MetricsSnapshot>>>>,
    /// Whether the pod no longer depends on an older agent: this or a newer one serves it, no older one does, or no
    /// container runs in it.
    is_taken_over: AtomicBool,
    /// Cancelled when the pod has been deleted or has ended.
    pub gone: CancellationToken,
}

impl RegisteredPod {
    pub fn new(member: NodeModePod, state_dirs: &Path) -> Self {
        Self {
            state_dir: state_dirs.join(&member.uid),
            spec: member,
            scrapes: Mutex::default(),
            is_taken_over: false.into(),
            gone: CancellationToken::new(),
        }
    }

    /// Runs `work`, and adds the pod's name to each line that it logs.
    pub fn with_pod_in_logs<T>(&self, work: impl FnOnce() -> T) -> T {
        logging::with_pod(&self.spec.namespace, &self.spec.name, work)
    }

    pub fn is_taken_over(&self) -> bool {
        self.is_taken_over.load(Relaxed)
    }

    pub fn mark_taken_over(&self) {
        self.is_taken_over.store(true, Relaxed);
    }

    /// Marks the pod as taken over, and answers scrapes for it until the future is dropped.
    pub async fn answer_scrapes(&self, pod: &Pod) {
        let (sender, mut scrapes) = mpsc::channel(1);
        *self.scrapes.lock() = Some(sender);
        self.mark_taken_over();
        while let Some(scrape) = scrapes.recv().await {
            let NodeModePod { namespace, name, .. } = self.spec.clone();
            // The scrape may have timed out meanwhile.
            let _ = scrape.send(pod.read_metrics(vec![("namespace", namespace), ("pod", name)]));
        }
    }

    /// Asks the pod's worker for its metrics. `None` if no worker serves the pod, or it does not answer in time.
    pub async fn scrape(&self) -> Option<MetricsSnapshot> {
        let (worker, (scrape, reading)) = (self.scrapes.lock().clone()?, oneshot::channel());
        let ask = async {
            worker.send(scrape).await.ok()?;
            reading.await.ok()
        };
        timeout(SCRAPE_TIMEOUT, ask).await.unwrap_or_else(|_| {
            self.with_pod_in_logs(|| warn!("the pod's thread does not answer, so the metrics lack it"));
            None
        })
    }
}

/// Removes a pod's state directory, and logs a failure.
pub fn remove_state_dir(state_dir: &Path) {
    match fs::remove_dir_all(state_dir) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            warn!(%error, directory = %state_dir.display(), "cannot remove a pod's state");
        }
        _ => {}
    }
}

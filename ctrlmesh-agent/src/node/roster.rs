//! The node's meshed pods, each attended to from when it is scheduled until it has ended.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use ctrlmesh_pod::node::Member;
use ctrlmesh_policy::cache::Change;
use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::attendant::Attendant;
use super::{Node, lock};
use crate::logging;
use crate::metrics::Reading;
use crate::pod::Pod;

/// A pod whose thread takes longer is left out of a scrape. Prometheus gives all of them 10 s.
const READING_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Roster {
    node: Arc<Node>,
    /// By UID. `None` until the first list.
    seats: Mutex<Option<BTreeMap<String, Arc<Seat>>>>,
    has_been_ready: AtomicBool,
}

/// One pod's place on the roster.
pub struct Seat {
    pub member: Member,
    /// Its state directory.
    pub state: PathBuf,
    /// Asks its worker, while that serves it. So the main thread never waits for a lock of a pod's.
    scrapes: Mutex<Option<mpsc::Sender<oneshot::Sender<Reading>>>>,
    /// Whether an older agent could go without this pod being the worse for it.
    is_settled: AtomicBool,
    pub gone: CancellationToken,
}

impl Roster {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, seats: Mutex::default(), has_been_ready: false.into() }
    }

    pub fn take(&self, change: Change) {
        let uid = |pod: &Value| pod["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
        let mut seats = lock(&self.seats);
        let seats = seats.get_or_insert_default();
        let (members, left): (Vec<_>, Vec<_>) = match change {
            Change::Listed(pods) => {
                let members: Vec<_> = pods.iter().filter_map(Member::read).collect();
                let left =
                    seats.keys().filter(|uid| members.iter().all(|it| it.uid != **uid)).cloned().collect();
                (members, left)
            }
            Change::Applied(pod) => match Member::read(&pod) {
                Some(member) => (vec![member], Vec::new()),
                None => (Vec::new(), vec![uid(&pod)]),
            },
            Change::Deleted(pod) => (Vec::new(), vec![uid(&pod)]),
        };
        left.iter().filter_map(|uid| seats.remove(uid)).for_each(|seat| seat.gone.cancel());
        for member in members {
            seats.entry(member.uid.clone()).or_insert_with(|| self.seat(member));
        }
    }

    fn seat(&self, member: Member) -> Arc<Seat> {
        let seat = Arc::new(Seat {
            state: self.node.states.join(&member.uid),
            member,
            scrapes: Mutex::default(),
            is_settled: false.into(),
            gone: CancellationToken::new(),
        });
        self.node.work.spawn(Attendant { node: self.node.clone(), seat: seat.clone() }.run());
        seat
    }

    /// Ready is what lets Kubernetes stop the older agent, so it waits until that serves no pod.
    pub fn readiness(&self) -> Result<(), String> {
        if !self.has_been_ready.load(Relaxed) {
            let seats = lock(&self.seats);
            let mut seats = seats.as_ref().ok_or("the node's pods have not been listed yet")?.values();
            if let Some(Seat { member, .. }) = seats.find(|seat| !seat.is_settled()).map(Arc::as_ref) {
                return Err(format!("pod {}/{} has not been taken over yet", member.namespace, member.name));
            }
            self.has_been_ready.store(true, Relaxed);
        }
        Ok(())
    }

    /// The metrics of the pods that this agent serves.
    pub async fn readings(&self) -> Vec<Reading> {
        let seats: Vec<_> = lock(&self.seats).iter().flat_map(BTreeMap::values).cloned().collect();
        join_all(seats.iter().map(|seat| seat.reading())).await.into_iter().flatten().collect()
    }

    /// Removes the state of pods that went while no agent ran. kubelet must have let go of them too, since
    /// another agent may know of a new pod before this one does.
    pub fn sweep(&self) {
        let seats = lock(&self.seats);
        let Some(seats) = seats.as_ref() else { return };
        for state in fs::read_dir(&self.node.states).into_iter().flatten().flatten() {
            let uid = state.file_name();
            if !seats.contains_key(&*uid.to_string_lossy())
                && !self.node.options.kubelet_pods_dir.join(uid).exists()
            {
                remove(&state.path());
            }
        }
    }
}

impl Seat {
    /// Does `work`, with the pod's name on what that logs.
    pub fn logging<T>(&self, work: impl FnOnce() -> T) -> T {
        logging::about(&self.member.namespace, &self.member.name, work)
    }

    pub fn is_settled(&self) -> bool {
        self.is_settled.load(Relaxed)
    }

    pub fn settle(&self) {
        self.is_settled.store(true, Relaxed);
    }

    /// Settles the pod as served, and answers scrapes for it until this is dropped.
    pub async fn answer_for(&self, pod: &Pod) {
        let (sender, mut scrapes) = mpsc::channel(1);
        *lock(&self.scrapes) = Some(sender);
        self.settle();
        while let Some(scrape) = scrapes.recv().await {
            let Member { namespace, name, .. } = self.member.clone();
            // The scrape may have gone on without it.
            let _ = scrape.send(pod.read_metrics(vec![("namespace", namespace), ("pod", name)]));
        }
    }

    async fn reading(&self) -> Option<Reading> {
        let (worker, (scrape, reading)) = (lock(&self.scrapes).clone()?, oneshot::channel());
        let ask = async {
            worker.send(scrape).await.ok()?;
            reading.await.ok()
        };
        timeout(READING_TIMEOUT, ask).await.unwrap_or_else(|_| {
            self.logging(|| warn!("the pod's thread does not answer, so the metrics lack it"));
            None
        })
    }
}

pub fn remove(state: &Path) {
    match fs::remove_dir_all(state) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            warn!(%error, directory = %state.display(), "cannot remove a pod's state");
        }
        _ => {}
    }
}

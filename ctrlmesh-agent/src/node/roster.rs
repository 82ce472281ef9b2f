//! The node's meshed pods, each attended to from when it is scheduled until it has ended.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{fs, io};

use ctrlmesh_api::node::Member;
use ctrlmesh_api::policy::Change;
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, error, error_span, info, warn};

use super::sandbox::Sandbox;
use super::worker::Worker;
use super::{Node, handover};
use crate::pod::Pod;

/// A sandbox is looked for at a tenth of the time that it has been awaited, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How soon a new sandbox is noticed, or the death of a newer agent.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Roster {
    node: Arc<Node>,
    /// By UID. `None` until the first list.
    seats: Mutex<Option<BTreeMap<String, Arc<Seat>>>>,
    attendants: TaskTracker,
    has_been_ready: AtomicBool,
}

/// One pod's place on the roster.
pub struct Seat {
    pub member: Member,
    /// What its worker serves, while it does.
    pod: Mutex<Weak<Pod>>,
    /// Whether an older agent could go without this pod being the worse for it.
    is_settled: AtomicBool,
    gone: CancellationToken,
}

impl Roster {
    pub fn new(node: Node) -> Self {
        Self {
            node: Arc::new(node),
            seats: Mutex::default(),
            attendants: TaskTracker::new(),
            has_been_ready: false.into(),
        }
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
        let span = error_span!("pod", namespace = member.namespace, pod = member.name);
        let seat = Arc::new(Seat {
            member,
            pod: Mutex::default(),
            is_settled: false.into(),
            gone: CancellationToken::new(),
        });
        self.attendants.spawn(attend(self.node.clone(), seat.clone()).instrument(span));
        seat
    }

    /// Ready is what lets Kubernetes stop the older agent, so it waits until that serves no pod.
    pub fn readiness(&self) -> Result<(), String> {
        if !self.has_been_ready.load(Relaxed) {
            let seats = lock(&self.seats);
            let mut seats = seats.as_ref().ok_or("the node's pods have not been listed yet")?.values();
            if let Some(Seat { member, .. }) =
                seats.find(|seat| !seat.is_settled.load(Relaxed)).map(Arc::as_ref)
            {
                return Err(format!("pod {}/{} has not been taken over yet", member.namespace, member.name));
            }
            self.has_been_ready.store(true, Relaxed);
        }
        Ok(())
    }

    pub fn served(&self) -> Vec<Arc<Pod>> {
        let seats = lock(&self.seats);
        let pods = seats.iter().flat_map(BTreeMap::values).filter_map(|seat| lock(&seat.pod).upgrade());
        pods.filter(|pod| !pod.drain.has_begun()).collect()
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

    /// Drains every pod. Their redirects stay, so they fail closed until the next agent.
    pub async fn stop(&self) {
        self.node.stopping.cancel();
        self.attendants.close();
        self.attendants.wait().await;
    }
}

impl Seat {
    pub fn serves(&self, pod: &Arc<Pod>) {
        *lock(&self.pod) = Arc::downgrade(pod);
        self.is_settled.store(true, Relaxed);
    }

    /// A pod that is broken, or has no process, must not hold up a rollout, unless the older agent still serves it.
    fn goes_unserved(&self, node: &Node) {
        let holder = || handover::holder(&node.states.join(&self.member.uid));
        if !self.is_settled.load(Relaxed) && holder().is_none_or(|holder| holder > node.started) {
            self.is_settled.store(true, Relaxed);
        }
    }
}

async fn attend(node: Arc<Node>, seat: Arc<Seat>) {
    let state = node.states.join(&seat.member.uid);
    let mut logged = None;
    loop {
        let (sandbox, witness) = tokio::select! {
            biased;
            () = seat.gone.cancelled() => break,
            () = node.stopping.cancelled() => return,
            found = await_sandbox(&node, &seat) => found,
        };
        let (sandbox, ended) = (Arc::new(sandbox), seat.gone.child_token());
        let worker =
            Worker { node: node.clone(), seat: seat.clone(), sandbox: sandbox.clone(), ended: ended.clone() };
        let mut work = std::pin::pin!(worker.run());
        let outcome = tokio::select! {
            outcome = &mut work => outcome,
            () = await_replacement(&node, &sandbox, witness) => {
                info!("the pod has a new sandbox");
                ended.cancel();
                work.await
            }
        };
        let failure = outcome.err().map(|error| format!("{error:#}"));
        if let Some(error) = failure.as_ref().filter(|_| failure != logged && !ended.is_cancelled()) {
            error!(error, "cannot serve the pod");
        }
        logged = failure;
        seat.goes_unserved(&node);
        ended.run_until_cancelled(node.stopping.run_until_cancelled(sleep(CHECK_INTERVAL))).await;
    }
    // The redirect goes with the pod's cgroup and namespace. Taken off sooner, it would let a last request out.
    remove(&state);
    info!("the pod has gone");
}

async fn await_sandbox(node: &Node, seat: &Seat) -> (Sandbox, u32) {
    let since = Instant::now();
    loop {
        if let Some(found) = node.finder.find(&seat.member.uid) {
            return found;
        }
        seat.goes_unserved(node);
        sleep((since.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

async fn await_replacement(node: &Node, sandbox: &Sandbox, mut witness: u32) {
    while !node.finder.is_replaced(sandbox, &mut witness) {
        sleep(CHECK_INTERVAL).await;
    }
}

fn remove(state: &Path) {
    match fs::remove_dir_all(state) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            warn!(%error, directory = %state.display(), "cannot remove a pod's state");
        }
        _ => {}
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

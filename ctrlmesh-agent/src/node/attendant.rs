//! One pod's life on the main thread: awaits each of its sandboxes, and starts a [`Worker`] there whenever it is this
//! agent's turn.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::Node;
use super::handover::{self, Ports};
use super::roster::{self, Seat};
use super::sandbox::Sandbox;
use super::worker::Worker;

/// How soon the death of a newer agent is noticed. Connections wait for that in the backlog.
const STANDBY_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Attendant {
    pub node: Arc<Node>,
    pub seat: Arc<Seat>,
}

impl Attendant {
    /// Ends when the pod has gone, or this agent stops.
    pub async fn run(self) {
        while let Some(sandbox) = self.unless(&self.seat.gone, self.await_sandbox()).await {
            let (sandbox, ended) = (Arc::new(sandbox), self.seat.gone.child_token());
            let mut served = pin!(self.keep_served(&sandbox, &ended));
            tokio::select! {
                () = &mut served => {}
                () = self.await_replacement(&sandbox) => {
                    self.seat.logging(|| info!("the pod has a new sandbox"));
                    ended.cancel();
                    served.await;
                }
            }
        }
        if self.seat.gone.is_cancelled() {
            // The redirect goes with the pod's cgroup and namespace. Taken off sooner, it would let a last request out.
            roster::remove(&self.seat.state);
            self.seat.logging(|| info!("the pod has gone"));
        }
    }

    async fn await_sandbox(&self) -> Sandbox {
        let (Node { finder, lookout, .. }, uid) = (&*self.node, &self.seat.member.uid);
        let mut vigil = lookout.vigil(uid);
        loop {
            let found = finder.find(uid, |cgroup| vigil.watch(cgroup));
            let inherited = || finder.inherit(uid, handover::holder(&self.seat.state)?.thread?);
            if let Some(sandbox) = found.or_else(inherited) {
                return sandbox;
            }
            self.goes_unserved();
            vigil.pause().await;
        }
    }

    async fn await_replacement(&self, sandbox: &Sandbox) {
        let (mut vigil, mut witness) = (self.node.lookout.vigil(&self.seat.member.uid), None);
        vigil.watch(&sandbox.cgroup);
        while !self.node.finder.is_replaced(sandbox, &mut witness) {
            vigil.pause().await;
        }
    }

    async fn keep_served(&self, sandbox: &Arc<Sandbox>, ended: &CancellationToken) {
        let (mut ports, mut logged) = (Ports::default(), None);
        while self.unless(ended, self.await_turn()).await.is_some() {
            let (node, seat) = (self.node.clone(), self.seat.clone());
            let worker = Worker { node, seat, sandbox: sandbox.clone(), ended: ended.clone() };
            match worker.run(std::mem::take(&mut ports)).await {
                Ok(kept) => (ports, logged) = (kept, None),
                Err(error) => {
                    let error = Some(format!("{error:#}"));
                    if error != logged && !ended.is_cancelled() {
                        self.seat.logging(|| error!(error, "cannot serve the pod"));
                    }
                    logged = error;
                    self.goes_unserved();
                    self.unless(ended, sleep(RETRY_INTERVAL)).await;
                }
            }
        }
    }

    /// Just after a handover, the lock still bears this agent's name.
    async fn await_turn(&self) {
        while handover::holder(&self.seat.state).is_some_and(|holder| holder.started >= self.node.started) {
            self.seat.settle();
            sleep(STANDBY_INTERVAL).await;
        }
    }

    /// A pod that cannot be served holds up a rollout only if an older agent does serve it, and something runs in it.
    fn goes_unserved(&self) {
        let is_served =
            || handover::holder(&self.seat.state).is_some_and(|it| it.started < self.node.started);
        if !self.seat.is_settled() && (!is_served() || self.node.finder.is_vacant(&self.seat.member.uid)) {
            self.seat.settle();
        }
    }

    /// `None` once `ended` is cancelled or this agent stops.
    async fn unless<T>(&self, ended: &CancellationToken, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = ended.cancelled() => None,
            () = self.node.stopping.cancelled() => None,
            done = work => Some(done),
        }
    }
}

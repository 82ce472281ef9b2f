//! The connections to the operator's webhook and to other pods' agents, and the memory for reviews.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::webhook::{PEER_NAME, WebhookDestination};
use parking_lot::Mutex;

use super::review_memory::ReviewMemory;
use crate::pod::Pod;
use crate::tls;
use crate::upstream::{DialTarget, Dialer, ServerKind, ServerTrust, Upstream};

/// Past this many, the connections to all peers are made anew: most will be to pods that have gone.
const MAX_PEERS: usize = 256;

/// What the webhook port uses for as long as the operator goes on listening on one address.
pub struct WebhookSession {
    pub pod: Arc<Pod>,
    pub operator: Arc<Upstream>,
    /// The connections to other pods' agents, by address and certificate.
    peers: Mutex<HashMap<(SocketAddr, String), Arc<Upstream>>>,
    memory: ReviewMemory,
    /// Peers have memory of their own, or two pods could each fill theirs with reviews that wait for the other.
    room_for_peers: ReviewMemory,
    calls: AtomicUsize,
}

impl WebhookSession {
    pub fn new(pod: &Arc<Pod>, operator: SocketAddr) -> Arc<Self> {
        let addresses = match operator.ip().is_unspecified() {
            true => vec![
                (Ipv4Addr::LOCALHOST, operator.port()).into(),
                (Ipv6Addr::LOCALHOST, operator.port()).into(),
            ],
            false => vec![operator],
        };
        Arc::new(Self {
            pod: pod.clone(),
            // It is not verified: the connection stays in the pod, and the two reload the certificate at different times.
            operator: upstream(pod, DialTarget::known(addresses, "localhost"), None),
            peers: Mutex::default(),
            memory: ReviewMemory::default(),
            room_for_peers: ReviewMemory::default(),
            calls: 0.into(),
        })
    }
}

/// A connection to the webhook port.
pub struct WebhookConnection {
    pub session: Arc<WebhookSession>,
    /// Whether the caller is another pod's agent.
    pub is_peer: bool,
}

impl WebhookConnection {
    /// A number that is higher for each call, by which calls are spread over a shard's pods.
    pub fn next_sequence(&self) -> usize {
        self.session.calls.fetch_add(1, Relaxed)
    }

    /// The memory that this caller's reviews are held in.
    pub fn memory(&self) -> &ReviewMemory {
        if self.is_peer { &self.session.room_for_peers } else { &self.session.memory }
    }

    pub fn upstream(&self, destination: WebhookDestination<'_>) -> Result<Arc<Upstream>, Refusal> {
        let WebhookDestination::Peer(peer) = destination else { return Ok(self.session.operator.clone()) };
        let unlisted = || Refusal::HostFailed(format!("the status has no address for {}", peer.pod_name));
        let (ip, agent) = peer.pod_ip.parse().ok().zip(peer.agent.as_ref()).ok_or_else(unlisted)?;
        let address = SocketAddr::new(ip, agent.port);
        let mut peers = self.session.peers.lock();
        if peers.len() > MAX_PEERS {
            peers.clear();
        }
        let connect = || {
            upstream(
                &self.session.pod,
                DialTarget::known([address], PEER_NAME),
                Some(agent.certificate.clone()),
            )
        };
        Ok(peers.entry((address, agent.certificate.clone())).or_insert_with(connect).clone())
    }
}

fn upstream(pod: &Pod, way: DialTarget, pin: Option<String>) -> Arc<Upstream> {
    let trust = ServerTrust::Pin(Arc::new(tls::PinnedCertificate(pin)));
    Arc::new(Upstream::new(Dialer {
        kind: ServerKind::Webhook,
        target: way,
        trust,
        identity: None,
        budget: pod.budget.clone(),
    }))
}

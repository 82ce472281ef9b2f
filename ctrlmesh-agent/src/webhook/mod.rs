//! The operator's webhook port: open while the operator's own is, with the operator's own certificate.

mod certificate;
mod listener;

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use ctrlmesh_api::resource::WebhookAgent;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::webhook::{MAX_REVIEW_BYTES, PEER_NAME, Stop};
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tracing::{error, info};

use self::certificate::Certificates;
use crate::drain::Drain;
use crate::inbound::listen::{BACKLOG, Listeners};
use crate::inbound::{self, Connection, Front, Gate};
use crate::pod::Pod;
use crate::tls;
use crate::upstream::{Dialer, Peer, Trust, Upstream, Way};

/// How soon the port follows the operator's.
const LISTENER_INTERVAL: Duration = Duration::from_millis(200);
/// The port is open to anyone, so it gets few descriptors.
const MOST_DESCRIPTORS: usize = 2048;
/// What the reviews that are under way may hold together.
const ROOM_BYTES: usize = 2 * MAX_REVIEW_BYTES;
/// Past this many, the connections to all peers are made anew: most will be to pods that have gone.
const MOST_PEERS: usize = 256;

/// A time during which the operator listens.
struct Session {
    pod: Arc<Pod>,
    tls: TlsAcceptor,
    operator: Arc<Upstream>,
    /// By address and certificate.
    peers: Mutex<HashMap<(SocketAddr, String), Arc<Upstream>>>,
    room: Semaphore,
    /// Apart, or two pods could each fill theirs with reviews that wait for the other.
    room_for_peers: Semaphore,
    calls: AtomicUsize,
}

/// A connection to the port.
pub struct Caller {
    session: Arc<Session>,
    /// Whether it is another pod's agent.
    pub is_peer: bool,
}

/// How other pods' agents call this one.
pub fn address(pod: &Pod) -> Option<WebhookAgent> {
    let port = pod.installation.diversions.webhook?;
    Some(WebhookAgent { port, certificate: tls::fingerprint(pod.identity.cert.first()?) })
}

/// Adds to `tasks` what serves the port, and follows the operator's certificate.
pub fn serve(pod: &Arc<Pod>, listeners: Listeners, tasks: &mut JoinSet<()>) -> Result<()> {
    let (Some(server), Some(ports)) =
        (&pod.installation.intercepts.webhook, pod.installation.webhook_ports())
    else {
        return Ok(());
    };
    let tls = tls::acceptor(Certificates::follow(pod, server.cert_dir.clone(), tasks), None)?;
    tasks.spawn(mirror_operator(pod.clone(), listeners, tls, ports.operator));
    Ok(())
}

/// Listens only while the operator does, so that a TCP probe of the port tells the truth. When the operator stops, its
/// callers are sent away, and find another pod through the Service.
async fn mirror_operator(pod: Arc<Pod>, listeners: Listeners, tls: TlsAcceptor, port: u16) {
    let gate = Gate::start(MOST_DESCRIPTORS.min(crate::descriptors::limit() / 8));
    loop {
        let found = listener::find(port);
        let drain = pod.drain.part();
        match found.map(|address| open(&pod, &listeners, &gate, &drain, Session::new(&pod, &tls, address))) {
            Some(Ok(())) => info!("the operator's webhook is listening"),
            Some(Err(error)) => error!(%error, "cannot listen for the operator's webhook"),
            // The sockets keep their port. It fails for those that are not listening anyway.
            None => listeners.iter().for_each(|it| _ = SockRef::from(it).shutdown(Shutdown::Both)),
        }
        while listener::find(port) == found {
            sleep(LISTENER_INTERVAL).await;
        }
        drain.begin();
        // Those that accept must see that before their sockets fail under them.
        tokio::task::yield_now().await;
    }
}

fn open(
    pod: &Arc<Pod>,
    listeners: &Listeners,
    gate: &Arc<Gate>,
    drain: &Drain,
    session: Arc<Session>,
) -> std::io::Result<()> {
    // Copies, since the runtime takes a socket that was ever shut down to be so for good.
    let copy = |listener: &Arc<TcpListener>| {
        SockRef::from(listener).listen(BACKLOG)?;
        TcpListener::from_std(listener.as_fd().try_clone_to_owned()?.into()).map(Arc::new)
    };
    let listeners = listeners.iter().map(copy).collect::<Result<_, _>>()?;
    inbound::accept(listeners, gate, pod, drain, move |stream, connection| {
        session.clone().serve(stream, connection)
    });
    Ok(())
}

impl Session {
    fn new(pod: &Arc<Pod>, tls: &TlsAcceptor, operator: SocketAddr) -> Arc<Self> {
        let addresses = match operator.ip().is_unspecified() {
            true => vec![
                (Ipv4Addr::LOCALHOST, operator.port()).into(),
                (Ipv6Addr::LOCALHOST, operator.port()).into(),
            ],
            false => vec![operator],
        };
        Arc::new(Self {
            pod: pod.clone(),
            tls: tls.clone(),
            // Its certificate may be ahead of the agent's or behind it, and nothing can be between them.
            operator: upstream(pod, Way::known(addresses, "localhost"), None),
            peers: Mutex::default(),
            room: Semaphore::new(ROOM_BYTES),
            room_for_peers: Semaphore::new(ROOM_BYTES),
            calls: 0.into(),
        })
    }

    async fn serve(self: Arc<Self>, stream: TcpStream, connection: Connection) {
        let caller = |tls: &rustls::ServerConnection| {
            Some(Front::Webhook(Caller {
                session: self.clone(),
                is_peer: tls.server_name() == Some(PEER_NAME),
            }))
        };
        connection.serve_tls(stream, &self.tls, caller).await;
    }
}

fn upstream(pod: &Pod, way: Way, pin: Option<String>) -> Arc<Upstream> {
    let trust = Trust::Pin(Arc::new(tls::Pin(pin)));
    Arc::new(Upstream::new(Dialer {
        peer: Peer::Webhook,
        way,
        trust,
        identity: None,
        budget: pod.budget.clone(),
    }))
}

impl Caller {
    /// A number that is higher for each call.
    pub fn turn(&self) -> usize {
        self.session.calls.fetch_add(1, Relaxed)
    }

    /// Waits until a body of this many `bytes` may be held.
    pub async fn room(&self, bytes: u32) -> Result<SemaphorePermit<'_>, Refusal> {
        let room = if self.is_peer { &self.session.room_for_peers } else { &self.session.room };
        room.acquire_many(bytes).await.map_err(|closed| Refusal::NoOwner(closed.to_string()))
    }

    pub fn upstream(&self, stop: Stop<'_>) -> Result<Arc<Upstream>, Refusal> {
        let Stop::Peer(peer) = stop else { return Ok(self.session.operator.clone()) };
        let unlisted = || Refusal::HostFailed(format!("the status has no address for {}", peer.pod_name));
        let (ip, agent) = peer.pod_ip.parse().ok().zip(peer.agent.as_ref()).ok_or_else(unlisted)?;
        let address = SocketAddr::new(ip, agent.port);
        let mut peers = self.session.peers.lock().unwrap_or_else(PoisonError::into_inner);
        if peers.len() > MOST_PEERS {
            peers.clear();
        }
        let connect =
            || upstream(&self.session.pod, Way::known([address], PEER_NAME), Some(agent.certificate.clone()));
        Ok(peers.entry((address, agent.certificate.clone())).or_insert_with(connect).clone())
    }
}

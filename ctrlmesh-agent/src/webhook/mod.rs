//! The operator's webhook port: open while the operator's own is, with the operator's own certificate.

mod attempts;
mod certificate;
mod listener;
mod review_memory;
mod routing;
mod session;

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ctrlmesh_policy::webhook::PEER_NAME;
use socket2::SockRef;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tracing::{error, info};

use self::certificate::WebhookCertificates;
use self::session::{WebhookConnection, WebhookSession};
use crate::drain::Drain;
use crate::inbound::listen::{BACKLOG, PortListeners};
use crate::inbound::{self, ConnectionLimiter, RequestHandler};
use crate::pod::Pod;
use crate::tls;

/// How soon the port follows the operator's.
const LISTENER_INTERVAL: Duration = Duration::from_millis(200);
/// The port is open to anyone, so it gets few descriptors.
const MAX_DESCRIPTORS: usize = 2048;

/// Adds to `tasks` what serves the port, and follows the operator's certificate.
pub fn serve(pod: &Arc<Pod>, listeners: PortListeners, tasks: &mut JoinSet<()>) -> Result<()> {
    let (Some(server), Some(ports)) =
        (&pod.installation.intercepts.webhook, pod.installation.webhook_ports())
    else {
        return Ok(());
    };
    let tls = tls::acceptor(WebhookCertificates::follow(pod, server.cert_dir.clone(), tasks), None)?;
    tasks.spawn(listen_with_operator(pod.clone(), listeners, tls, ports.operator));
    Ok(())
}

/// Listens only while the operator does, so that a TCP probe of the port tells the truth. When the operator stops, its
/// callers are sent away, and find another pod through the Service.
async fn listen_with_operator(pod: Arc<Pod>, listeners: PortListeners, tls: TlsAcceptor, port: u16) {
    let limiter = ConnectionLimiter::start(MAX_DESCRIPTORS.min(crate::descriptors::limit() / 8));
    loop {
        let found = listener::find(port);
        let drain = pod.drain.part();
        match found
            .map(|address| open(&pod, &listeners, &limiter, &drain, &tls, WebhookSession::new(&pod, address)))
        {
            Some(Ok(())) => info!("the operator's webhook is listening"),
            Some(Err(error)) => error!(%error, "cannot listen for the operator's webhook"),
            // The sockets keep their port. It fails for those that are not listening anyway.
            None => listeners.iter().for_each(|it| _ = SockRef::from(it).shutdown(Shutdown::Both)),
        }
        while listener::find(port) == found {
            sleep(LISTENER_INTERVAL).await;
        }
        drain.begin();
        // The tasks that accept connections must see the drain before their sockets are shut down.
        tokio::task::yield_now().await;
    }
}

fn open(
    pod: &Arc<Pod>,
    listeners: &PortListeners,
    limiter: &Arc<ConnectionLimiter>,
    drain: &Drain,
    tls: &TlsAcceptor,
    session: Arc<WebhookSession>,
) -> std::io::Result<()> {
    // Copies, since the runtime takes a socket that was ever shut down to be so for good.
    let copy = |listener: &Arc<TcpListener>| {
        SockRef::from(listener).listen(BACKLOG)?;
        TcpListener::from_std(listener.as_fd().try_clone_to_owned()?.into()).map(Arc::new)
    };
    let listeners = listeners.iter().map(copy).collect::<Result<_, _>>()?;
    let tls = tls.clone();
    inbound::accept(listeners, limiter, pod.budget.as_ref(), drain, move |stream, connection| {
        let (session, tls) = (session.clone(), tls.clone());
        let caller = move |handshake: &rustls::ServerConnection| -> Arc<dyn RequestHandler> {
            Arc::new(WebhookConnection { session, is_peer: handshake.server_name() == Some(PEER_NAME) })
        };
        async move { connection.serve_tls(stream, &tls, caller).await }
    });
    Ok(())
}

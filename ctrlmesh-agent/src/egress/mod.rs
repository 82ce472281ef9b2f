//! The egress port. Connections to other clusters, to outside hosts and in the explicit form all arrive here, and
//! are told apart by where they were going and by their first bytes.

mod admit;
mod caller;
mod http;
mod opening;
mod splice;
mod trust;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use ctrlmesh_pod::kubeconfig::Server;
use ctrlmesh_policy::egress::{Form, Opening, Outbound};
use futures_util::future::join_all;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use self::caller::{Caller, Origin};
use self::opening::Heard;
use self::trust::Trust;
use crate::clusters::Remote;
use crate::inbound::listen::Listeners;
use crate::inbound::{self, Connection, Gate, Handler};
use crate::pipeline::ApiserverHandler;
use crate::pod::Pod;

/// Serves the port until the pod drains, and adds to `tasks` what keeps the operator's trust up to date.
pub fn serve(pod: &Arc<Pod>, listeners: Listeners, tasks: &mut JoinSet<()>) -> Result<()> {
    if listeners.is_empty() {
        return Ok(());
    }
    let trust = Trust::start(pod, tasks)?;
    // Each connection here needs a second descriptor for its host, and most must be left for the pod's own apiserver.
    let gate = Gate::start(crate::descriptors::limit() / 4);
    let owner = pod.clone();
    inbound::accept(listeners, &gate, pod.budget.as_ref(), &pod.drain, move |stream, connection| {
        dispatch(owner.clone(), stream, connection, trust.clone())
    });
    Ok(())
}

async fn dispatch(pod: Arc<Pod>, stream: TcpStream, connection: Connection, trust: Arc<Trust>) {
    let intercepts = &pod.installation.intercepts;
    let handler = |origin| -> Arc<dyn Handler> { Arc::new(Caller::new(pod.clone(), trust.clone(), origin)) };
    let Some(dialled) = ctrlmesh_init::dialled(&stream) else {
        if intercepts.governs_egress() {
            Box::pin(connection.serve_plain(stream, false, handler(Origin::Explicit))).await;
        }
        return;
    };
    let server = |host: String| Server { host, port: dialled.port() };
    if let Some(remote) = pod.clusters.remote(&server(dialled.ip().to_string())) {
        return Box::pin(serve_cluster(&pod, &remote, stream, connection)).await;
    }

    // Its port may be redirected only because a cluster with a DNS name has it.
    let is_governed = intercepts.governs_port(dialled.port());
    let is_open = async { !is_governed || splice::would_pass(&pod, &nameless(&pod, dialled).await) };
    let Some(Heard { opening, name, may_be_http, server: early }) =
        opening::hear(&stream, dialled, is_open).await
    else {
        return;
    };
    let call = match opening {
        Opening::Other if is_governed => nameless(&pod, dialled).await,
        _ => unseen(dialled, name, Form::Tls),
    };
    match opening {
        Opening::Tls if let Some(remote) = pod.clusters.remote(&server(call.host.clone())) => {
            Box::pin(serve_cluster(&pod, &remote, stream, connection)).await;
        }
        _ if !is_governed => splice::pass_untouched(&pod, stream, &connection, dialled, early).await,
        Opening::Tls
            if let Some(tls) =
                trust.inspection().filter(|_| may_be_http && intercepts.inspects(&call.host)) =>
        {
            let origin = Origin::Inspected { dialled, host: call.host };
            Box::pin(connection.serve_tls(stream, tls, |_| handler(origin))).await;
        }
        Opening::Http1 | Opening::Http2 => {
            let is_http2 = opening == Opening::Http2;
            Box::pin(connection.serve_plain(stream, is_http2, handler(Origin::Plain { dialled, is_http2 })))
                .await;
        }
        Opening::Tls | Opening::Other => splice::pass(&pod, stream, &connection, &call, early).await,
    }
}

/// Serves a connection to another cluster's apiserver, whose requests take the same stages as those to the pod's own.
async fn serve_cluster(pod: &Arc<Pod>, remote: &Arc<Remote>, stream: TcpStream, connection: Connection) {
    let handler = |session: &rustls::ServerConnection| -> Arc<dyn Handler> {
        Arc::new(ApiserverHandler { pod: pod.clone(), caller: Some(remote.caller(session)) })
    };
    connection.serve_tls(stream, &remote.tls, handler).await;
}

/// A connection whose requests cannot be seen, to the host of this `name` if its client gave one.
fn unseen(dialled: SocketAddr, name: Option<String>, form: Form<'static>) -> Outbound<'static> {
    let host = name.unwrap_or_else(|| dialled.ip().to_string());
    Outbound { host, port: dialled.port(), dialled: Some(dialled.ip()), form }
}

/// A connection in a protocol that names no host. It goes by a name in the rules that stands for its address, if any does.
async fn nameless(pod: &Pod, dialled: SocketAddr) -> Outbound<'static> {
    let names =
        pod.policy.current().map(|policy| policy.guards.named_hosts(dialled.port())).unwrap_or_default();
    let lookups = names.into_iter().map(|host| async move {
        let server = Server { host, port: dialled.port() };
        pod.resolver.resolve(&server, None).await.ok()?.contains(&dialled).then_some(server.host)
    });
    unseen(dialled, join_all(lookups).await.into_iter().flatten().next(), Form::Other)
}

//! The read-only port that kubelet and Prometheus call.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use ctrlmesh_api::activity;
use ctrlmesh_api::installation::ADMIN_PORT;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tracing::debug;

use crate::body::{self, Body};
use crate::inbound::listen;
use crate::metrics;
use crate::pod::Pod;

/// How many objects of each per-object rule are reported.
const HOTTEST: usize = 20;

pub fn bind() -> anyhow::Result<Vec<TcpListener>> {
    listen::bind((Ipv4Addr::UNSPECIFIED, ADMIN_PORT).into(), (Ipv6Addr::UNSPECIFIED, ADMIN_PORT).into())
}

/// Serves for as long as the process lives, through a drain too.
pub async fn serve(listeners: Vec<TcpListener>, pod: Arc<Pod>) {
    futures_util::future::join_all(listeners.iter().map(|listener| accept_all(listener, &pod))).await;
}

async fn accept_all(listener: &TcpListener, pod: &Arc<Pod>) {
    loop {
        let (stream, peer) = listen::accept(listener).await;
        let pod = pod.clone();
        tokio::spawn(async move {
            let service =
                service_fn(|request| std::future::ready(Ok::<_, Infallible>(route(&pod, &request, peer))));
            let mut server = http1::Builder::new();
            if let Err(error) =
                server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await
            {
                debug!(%error, "an admin connection failed");
            }
        });
    }
}

fn route(pod: &Pod, request: &Request<Incoming>, peer: SocketAddr) -> Response<Body> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return text(StatusCode::METHOD_NOT_ALLOWED, "this port is read-only");
    }
    match request.uri().path() {
        "/healthz" => text(StatusCode::OK, "ok"),
        // Readiness ignores the apiserver: an outage there must not take every operator out of its Services.
        "/readyz" => match pod.policy.current() {
            Ok(_) if pod.drain.has_begun() => text(StatusCode::SERVICE_UNAVAILABLE, "the agent is stopping"),
            Ok(_) => text(StatusCode::OK, "ok"),
            Err(refusal) => text(StatusCode::SERVICE_UNAVAILABLE, &refusal.to_string()),
        },
        "/metrics" => typed(metrics::CONTENT_TYPE, metrics::render([(Vec::new(), pod)]).ok()),
        activity::PATH if peer.ip().is_loopback() => {
            typed("application/json", serde_json::to_string(&pod.activity(HOTTEST)).ok())
        }
        activity::PATH => text(StatusCode::FORBIDDEN, "this names objects, so it is served on loopback only"),
        _ => text(StatusCode::NOT_FOUND, "try /readyz, /healthz or /metrics"),
    }
}

fn typed(content_type: &'static str, content: Option<String>) -> Response<Body> {
    let Some(content) = content else {
        return text(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the reply");
    };
    let mut response = Response::new(body::full(content));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn text(status: StatusCode, line: &str) -> Response<Body> {
    let mut response = Response::new(body::full(format!("{line}\n")));
    *response.status_mut() = status;
    response
}

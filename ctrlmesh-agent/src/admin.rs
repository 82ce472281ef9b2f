//! The read-only port that kubelet and Prometheus call.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ctrlmesh_api::installation::ADMIN_PORT;
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tracing::debug;

use crate::body::{self, Body};
use crate::inbound::listen;
use crate::pod::Pod;

pub fn bind() -> anyhow::Result<Vec<TcpListener>> {
    listen::bind((Ipv4Addr::UNSPECIFIED, ADMIN_PORT).into(), (Ipv6Addr::UNSPECIFIED, ADMIN_PORT).into())
}

/// Serves for as long as the process lives, through a drain too.
pub async fn serve(listeners: Vec<TcpListener>, pod: Arc<Pod>) {
    futures_util::future::join_all(listeners.iter().map(|listener| accept_all(listener, &pod))).await;
}

async fn accept_all(listener: &TcpListener, pod: &Arc<Pod>) {
    loop {
        let (stream, _) = listen::accept(listener).await;
        let pod = pod.clone();
        tokio::spawn(async move {
            let service =
                service_fn(|request| std::future::ready(Ok::<_, Infallible>(route(&pod, &request))));
            let mut server = http1::Builder::new();
            if let Err(error) =
                server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service).await
            {
                debug!(%error, "an admin connection failed");
            }
        });
    }
}

fn route(pod: &Pod, request: &Request<Incoming>) -> Response<Body> {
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
        _ => text(StatusCode::NOT_FOUND, "try /readyz or /healthz"),
    }
}

fn text(status: StatusCode, line: &str) -> Response<Body> {
    let mut response = Response::new(body::full(format!("{line}\n")));
    *response.status_mut() = status;
    response
}

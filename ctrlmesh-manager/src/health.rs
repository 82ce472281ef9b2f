//! Serves `/metrics`, and the probes `/readyz` and `/healthz`, which do not depend on which replica is the leader.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::{Mutex, MutexGuard};
use tokio::net::TcpListener;

use crate::listener::accept;
use crate::metrics::{CONTENT_TYPE, ManagerMetrics};

/// The things that this replica must still wait for before it is ready.
#[derive(Default)]
pub struct ReplicaReadiness(Mutex<BTreeSet<&'static str>>);

/// Keeps the replica from being ready until it is dropped.
pub struct ReadinessGate {
    readiness: Arc<ReplicaReadiness>,
    awaited: &'static str,
}

impl ReplicaReadiness {
    /// Adds something to wait for. `/readyz` names `awaited` until the gate is dropped.
    pub fn gate(self: &Arc<Self>, awaited: &'static str) -> ReadinessGate {
        self.awaited().insert(awaited);
        ReadinessGate { readiness: self.clone(), awaited }
    }

    fn awaited(&self) -> MutexGuard<'_, BTreeSet<&'static str>> {
        self.0.lock()
    }

    /// Returns the response to a request for `path`.
    pub fn answer(&self, path: &str) -> Response<String> {
        let (status, text) = match (path, self.awaited().first()) {
            ("/readyz", Some(awaited)) => {
                (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {awaited}\n"))
            }
            ("/readyz" | "/healthz", _) => (StatusCode::OK, "ok\n".to_owned()),
            _ => (StatusCode::NOT_FOUND, "try /readyz, /healthz or /metrics\n".to_owned()),
        };
        let mut response = Response::new(text);
        *response.status_mut() = status;
        response
    }
}

impl Drop for ReadinessGate {
    fn drop(&mut self) {
        self.readiness.awaited().remove(self.awaited);
    }
}

/// Answers the probes and scrapes that come to `listener`, for ever.
pub async fn serve(listener: TcpListener, readiness: Arc<ReplicaReadiness>, metrics: Arc<ManagerMetrics>) {
    loop {
        let stream = accept(&listener).await;
        let (readiness, metrics) = (readiness.clone(), metrics.clone());
        let service = service_fn(move |request| {
            std::future::ready(match request.uri().path() {
                "/metrics" => scrape(&metrics),
                path => Ok(readiness.answer(path)),
            })
        });
        tokio::spawn(
            http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
        );
    }
}

fn scrape(metrics: &ManagerMetrics) -> anyhow::Result<Response<String>> {
    Ok(Response::builder().header(header::CONTENT_TYPE, CONTENT_TYPE).body(metrics.render()?)?)
}

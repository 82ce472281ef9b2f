//! `/readyz` and `/healthz`. Neither depends on who leads.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;
use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

/// What this replica is still waiting for.
#[derive(Default)]
pub struct Readiness(Mutex<BTreeSet<&'static str>>);

/// Keeps the replica from being ready until it is dropped.
pub struct Gate {
    readiness: Arc<Readiness>,
    awaited: &'static str,
}

impl Readiness {
    pub fn gate(self: &Arc<Self>, awaited: &'static str) -> Gate {
        self.awaited().insert(awaited);
        Gate { readiness: self.clone(), awaited }
    }

    fn awaited(&self) -> MutexGuard<'_, BTreeSet<&'static str>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, path: &str) -> Response<String> {
        let (status, text) = match (path, self.awaited().first()) {
            ("/readyz", Some(awaited)) => {
                (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {awaited}\n"))
            }
            ("/readyz" | "/healthz", _) => (StatusCode::OK, "ok\n".to_owned()),
            _ => (StatusCode::NOT_FOUND, "try /readyz or /healthz\n".to_owned()),
        };
        let mut response = Response::new(text);
        *response.status_mut() = status;
        response
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.readiness.awaited().remove(self.awaited);
    }
}

/// Listens on every address of both families, or of IPv4 where there is no IPv6.
pub async fn bind(port: u16) -> anyhow::Result<TcpListener> {
    let addresses: [SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    TcpListener::bind(addresses.as_slice()).await.with_context(|| format!("cannot listen on port {port}"))
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Out of descriptors, most likely: trying again at once would spin.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

pub async fn serve(listener: TcpListener, readiness: Arc<Readiness>) {
    loop {
        let stream = accept(&listener).await;
        let readiness = readiness.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(readiness.answer(request.uri().path())))
        });
        tokio::spawn(
            http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
        );
    }
}

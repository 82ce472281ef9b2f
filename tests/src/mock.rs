//! A TLS server in the test process, for what a real apiserver or kubelet cannot be made to do.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::network::NODE;

/// Serves HTTP/2, and HTTP/1.1 with upgrades, on [`NODE`]. Dropping it closes its connections.
pub struct MockServer {
    address: SocketAddr,
    _task: JoinSet<()>,
}

impl MockServer {
    /// Answers every request with `handler`. An error from it, or from its body, cuts the reply off.
    ///
    /// With [`Cluster::server_tls`](crate::Cluster::server_tls), an agent takes it for the apiserver; give its
    /// address to [`PodBuilder::apiserver`](crate::PodBuilder::apiserver).
    pub async fn start<H, F, B>(tls: ServerConfig, handler: H) -> Result<Self>
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
        F: Future<Output = Result<Response<B>>> + Send + 'static,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let listener = TcpListener::bind((NODE.v4, 0)).await?;
        let address = listener.local_addr()?;
        let acceptor = TlsAcceptor::from(Arc::new(tls));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (acceptor, service) = (acceptor.clone(), service_fn(handler.clone()));
                connections.spawn(async move {
                    socket.set_nodelay(true)?;
                    let tls = acceptor.accept(socket).await?;
                    if tls.get_ref().1.alpn_protocol() == Some(b"h2") {
                        let server = http2::Builder::new(TokioExecutor::new());
                        server.serve_connection(TokioIo::new(tls), service).await?;
                    } else {
                        http1::Builder::new()
                            .serve_connection(TokioIo::new(tls), service)
                            .with_upgrades()
                            .await?;
                    }
                    anyhow::Ok(())
                });
            }
        });
        Ok(Self { address, _task: task })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

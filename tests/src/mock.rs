//! An HTTP server in the test process, for what a real apiserver or kubelet cannot be made to do.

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
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::network::NODE;

/// Serves HTTP/2, and HTTP/1.1 with upgrades. Dropping it closes its connections.
pub struct MockServer {
    address: SocketAddr,
    _task: JoinSet<()>,
}

trait ByteStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> ByteStream for T {}

impl MockServer {
    /// Answers every request with `handler`, on [`NODE`]. An error from it, or from its body, cuts the reply off.
    ///
    /// With [`Cluster::server_tls`](crate::Cluster::server_tls), an agent takes it for the apiserver; give its
    /// address to [`PodBuilder::apiserver`](crate::PodBuilder::apiserver).
    pub async fn start<H, F, B>(tls: ServerConfig, handler: H) -> Result<Self>
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
        F: Future<Output = Result<Response<B>>> + Send + 'static,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        Self::on(TcpListener::bind((NODE.v4, 0)).await?, Some(tls), handler)
    }

    /// As [`Self::start`], on any listener, and in clear if there is no `tls`.
    pub fn on<H, F, B>(listener: TcpListener, tls: Option<ServerConfig>, handler: H) -> Result<Self>
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
        F: Future<Output = Result<Response<B>>> + Send + 'static,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let address = listener.local_addr()?;
        let acceptor = tls.map(|tls| TlsAcceptor::from(Arc::new(tls)));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (acceptor, service) = (acceptor.clone(), service_fn(handler.clone()));
                connections.spawn(async move {
                    socket.set_nodelay(true)?;
                    let (is_http2, io): (_, Box<dyn ByteStream>) = if let Some(acceptor) = acceptor {
                        let tls = acceptor.accept(socket).await?;
                        (tls.get_ref().1.alpn_protocol() == Some(b"h2"), Box::new(tls))
                    } else {
                        let mut start = [0; 3];
                        socket.peek(&mut start).await?;
                        (&start == b"PRI", Box::new(socket))
                    };
                    let io = TokioIo::new(io);
                    if is_http2 {
                        http2::Builder::new(TokioExecutor::new()).serve_connection(io, service).await?;
                    } else {
                        http1::Builder::new().serve_connection(io, service).with_upgrades().await?;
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

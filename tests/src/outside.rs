//! A host outside the cluster, in a network namespace of its own.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use tokio::io::{AsyncWriteExt, copy};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::authority::CertificateAndKey;
use crate::mock::MockServer;
use crate::network::{Addresses, NetworkNamespace};

/// Serves HTTP on port 80 and HTTPS on 443, and answers each request with its method, path and query. It echoes on
/// [`Self::ECHO`], and on [`Self::GREETER`] after a [`Self::GREETING`].
pub struct OutsideHost {
    network: NetworkNamespace,
    requests: Arc<Mutex<Vec<String>>>,
    _servers: ([MockServer; 2], JoinSet<()>),
}

impl OutsideHost {
    /// A port on which the client speaks first.
    pub const ECHO: u16 = 7;
    /// A port on which the server speaks first.
    pub const GREETER: u16 = 25;
    /// A second echo port, which a shadow must reach freely.
    pub const DNS: u16 = 53;
    /// What the server sends first on [`Self::GREETER`].
    pub const GREETING: &str = "220 ready\r\n";

    /// Starts a host that serves this certificate.
    pub async fn start(identity: &CertificateAndKey) -> Result<Self> {
        let (network, requests) = (NetworkNamespace::create().await?, Arc::new(Mutex::new(Vec::new())));
        let listen = |port| {
            let listener =
                network.inside(|| Ok(std::net::TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))?))?;
            listener.set_nonblocking(true)?;
            anyhow::Ok(TcpListener::from_std(listener)?)
        };
        let log = requests.clone();
        let answer = move |request: Request<Incoming>| {
            let target = request.uri().path_and_query().map(ToString::to_string).unwrap_or_default();
            let line = format!("{} {target}", request.method());
            log.lock().unwrap_or_else(PoisonError::into_inner).push(line.clone());
            async { Ok(Response::new(Full::new(Bytes::from(line)))) }
        };
        let http = [
            MockServer::on(listen(80)?, None, answer.clone())?,
            MockServer::on(listen(443)?, Some(identity.server_tls()?), answer)?,
        ];
        let mut others = JoinSet::new();
        others.spawn(echo(listen(Self::ECHO)?, ""));
        others.spawn(echo(listen(Self::DNS)?, ""));
        others.spawn(echo(listen(Self::GREETER)?, Self::GREETING));
        Ok(Self { network, requests, _servers: (http, others) })
    }

    /// Its addresses.
    pub fn addresses(&self) -> Addresses {
        self.network.addresses()
    }

    /// Its IPv4 address, with `port`.
    pub fn at(&self, port: u16) -> SocketAddr {
        (self.addresses().v4, port).into()
    }

    /// The requests that have reached it since the last call of this.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

async fn echo(listener: TcpListener, greeting: &'static str) {
    let mut connections = JoinSet::new();
    while let Ok((mut socket, _)) = listener.accept().await {
        connections.spawn(async move {
            socket.write_all(greeting.as_bytes()).await?;
            let (mut from, mut to) = socket.split();
            copy(&mut from, &mut to).await
        });
    }
}

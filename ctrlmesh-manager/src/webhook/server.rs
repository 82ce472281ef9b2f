//! The HTTPS server that the apiserver calls.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ctrlmesh_pod::inject::InjectionSettings;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::Client;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::debug;

use super::certificate::CertificateSource;
use super::injector::PodInjector;
use super::router::respond;
use crate::health::ReadinessGate;
use crate::listener::{accept, bind};
use crate::metrics::ManagerMetrics;

/// The longest that an apiserver waits for a webhook.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The part of the command line that the webhook server needs.
pub struct WebhookServerConfig {
    /// The port to listen on.
    pub port: u16,
    /// The namespace of the manager's Service and Secret.
    pub namespace: String,
    /// How pods are injected.
    pub injection: InjectionSettings,
    /// The directory of cert-manager's files. Without it, the manager makes its own certificate.
    pub certificate_dir: Option<PathBuf>,
    /// How often the manager replaces its own certificate.
    pub certificate_renewal: Duration,
}

/// Starts serving in the background. `ready` is dropped once an apiserver would trust the certificate.
pub async fn start(
    client: &Client,
    config: WebhookServerConfig,
    ready: ReadinessGate,
    metrics: Arc<ManagerMetrics>,
) -> anyhow::Result<()> {
    let listener = bind(config.port).await?;
    let source = match config.certificate_dir {
        Some(dir) => CertificateSource::Files(dir),
        None => CertificateSource::secret(client, &config.namespace, config.certificate_renewal),
    };
    let client = client.clone();
    tokio::spawn(async move {
        let injector = Arc::new(PodInjector::for_cluster(client, config.injection).await);
        let (current, mut tls) = watch::channel(None);
        let serve = async {
            // The sender lives as long as this task does.
            let _ = tls.wait_for(Option::is_some).await;
            drop(ready);
            accept_all(listener, tls, injector, &metrics).await
        };
        tokio::join!(source.keep_current(current, metrics.clone()), serve)
    });
    Ok(())
}

async fn accept_all(
    listener: TcpListener,
    tls: watch::Receiver<Option<TlsAcceptor>>,
    injector: Arc<PodInjector>,
    metrics: &Arc<ManagerMetrics>,
) -> Infallible {
    loop {
        let stream = accept(&listener).await;
        let Some(tls) = tls.borrow().clone() else { continue };
        let (injector, metrics) = (injector.clone(), metrics.clone());
        tokio::spawn(async move {
            let served = tokio::time::timeout(TIMEOUT, serve(stream, tls, &injector, &metrics)).await;
            if let Err(error) = served.context("it timed out").flatten() {
                debug!(error = format!("{error:#}"), "a webhook call failed");
            }
        });
    }
}

async fn serve(
    stream: TcpStream,
    tls: TlsAcceptor,
    injector: &PodInjector,
    metrics: &ManagerMetrics,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(tls.accept(stream).await?);
    let service = service_fn(|request| respond(request, injector, metrics));
    // Each connection serves one call, so that none is left pointing at a replica that has gone out of the Service.
    Ok(http1::Builder::new().keep_alive(false).serve_connection(stream, service).await?)
}

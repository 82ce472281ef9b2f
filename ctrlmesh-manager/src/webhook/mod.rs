//! Serves the admission webhooks. Every replica does, whoever leads.

mod certificate;
mod injector;
mod revision;
mod rotation;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ctrlmesh_control::label::{self, Goal};
use ctrlmesh_control::{admission, unmeshed};
use ctrlmesh_pod::inject::{Settings, has_native_sidecars};
use ctrlmesh_policy::webhook::MAX_REVIEW_BYTES;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::Client;
use kube::core::DynamicObject;
use kube::core::admission::AdmissionReview;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, info, warn};

use self::injector::Injector;
use crate::health::{self, Gate};
use crate::options::Options;

pub use self::rotation::MAX_PERIOD;

/// The longest that an apiserver waits for a webhook.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Starts serving in the background. `ready` is dropped once an apiserver would trust the certificate.
pub async fn start(client: &Client, options: &Options, ready: Gate) -> anyhow::Result<()> {
    let listener = health::bind(options.webhook_port).await?;
    let source = certificate::Source::new(client, options);
    let (client, settings) = (client.clone(), options.injection.clone());
    tokio::spawn(async move {
        let injector = Arc::new(Injector { settings: for_this_cluster(&client, settings).await, client });
        let (current, mut tls) = watch::channel(None);
        let serve = async {
            // The sender lives as long as this task does.
            let _ = tls.wait_for(Option::is_some).await;
            drop(ready);
            accept_all(listener, tls, injector).await
        };
        tokio::join!(source.follow(current), serve)
    });
    Ok(())
}

async fn for_this_cluster(client: &Client, mut settings: Settings) -> Settings {
    // Managed clusters report a minor version such as "29+".
    let number = |text: &str| text.trim_end_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0);
    while settings.native_sidecar.is_none() {
        match client.apiserver_version().await {
            Ok(it) => {
                settings.native_sidecar = Some(has_native_sidecars(number(&it.major), number(&it.minor)))
            }
            Err(error) => {
                warn!(%error, "cannot learn the cluster's version");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
    info!(image = settings.image, native_sidecar = settings.native_sidecar, "injecting");
    settings
}

async fn accept_all(
    listener: TcpListener,
    tls: watch::Receiver<Option<TlsAcceptor>>,
    injector: Arc<Injector>,
) -> Infallible {
    loop {
        let stream = health::accept(&listener).await;
        let (Some(tls), injector) = (tls.borrow().clone(), injector.clone()) else { continue };
        tokio::spawn(async move {
            let served = tokio::time::timeout(TIMEOUT, serve(stream, tls, &injector)).await;
            if let Err(error) = served.context("it timed out").flatten() {
                debug!(error = format!("{error:#}"), "a webhook call failed");
            }
        });
    }
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, injector: &Injector) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(tls.accept(stream).await?);
    let service = service_fn(|request| async {
        match review(request, injector).await {
            Ok(review) => Response::builder().header(header::CONTENT_TYPE, "application/json").body(review),
            Err(error) => Response::builder().status(StatusCode::BAD_REQUEST).body(format!("{error:#}\n")),
        }
    });
    // One call a connection: then none is left pointing at a replica that has gone out of the Service.
    Ok(http1::Builder::new().keep_alive(false).serve_connection(stream, service).await?)
}

async fn review(request: Request<Incoming>, injector: &Injector) -> anyhow::Result<String> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_REVIEW_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    // The parser's own message may quote the pod, and so a secret in its environment.
    let review = serde_json::from_slice::<AdmissionReview<DynamicObject>>(&body.to_bytes()).ok();
    let request =
        review.and_then(|review| review.try_into().ok()).context("the body is no AdmissionReview")?;
    let response = match head.uri.path() {
        "/inject" => injector.inject(&request).await,
        path if let Some(workload) = path.strip_prefix(unmeshed::PATH) => {
            match admission::opted_in(&request, workload) {
                Some(request) => injector.inject(&request).await,
                None => (&request).into(),
            }
        }
        "/validate" => admission::validate(&request),
        label::LABEL_PATH => label::admit(&request, Goal::Labelled),
        label::UNLABEL_PATH => label::admit(&request, Goal::Unlabelled),
        _ => anyhow::bail!("the webhooks are /inject, /validate, /label and /unlabel"),
    };
    Ok(serde_json::to_string(&response.into_review())?)
}

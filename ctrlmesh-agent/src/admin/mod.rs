//! The port that kubelet, Prometheus and the command line call.

mod dump;
mod log_level;

use std::convert::Infallible;
use std::future::ready;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use ctrlmesh_plan::record::{PROGRESS_PATH, RECORDING_PATH};
use ctrlmesh_pod::installation::{CA_FILE, CA_PATH, INTERCEPTS_PATH, LOG_LEVEL_PATH, POLICY_PATH};
use ctrlmesh_policy::activity;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tracing::debug;

use self::dump::PolicyDump;
use crate::body::{self, ResponseBody};
use crate::inbound::listen::{self, PortListeners};
use crate::metrics;
use crate::pod::Pod;

/// How many objects of each per-object rule are reported.
const HOTTEST: usize = 20;

/// How many connections one listener keeps. One more closes another, so that nobody can keep kubelet's probes out.
const MAX_CONNECTIONS: usize = 64;
/// Room for a scraper's token, or a browser's cookies.
const MAX_HEADER_BYTES: usize = 32 << 10;

/// A request to the admin port.
pub struct AdminRequest<'a> {
    pub uri: &'a Uri,
    /// Whether it is a PUT. Otherwise it is a GET or a HEAD.
    is_change: bool,
    /// Whether it comes from inside the pod, or through a port-forward.
    is_local: bool,
}

/// Answers for one pod until it is dropped, through a drain too.
pub async fn serve_pod(listeners: PortListeners, pod: Arc<Pod>) {
    serve(listeners, move |request| ready(route(&pod, request))).await;
}

/// Answers each GET, and each PUT of the log level, with what `route` makes of it.
pub async fn serve<F: Future<Output = Response<ResponseBody>> + Send + 'static>(
    listeners: PortListeners,
    route: impl Fn(&AdminRequest<'_>) -> F + Clone + Send + 'static,
) {
    futures_util::future::join_all(listeners.iter().map(|listener| accept_all(listener, route.clone())))
        .await;
}

async fn accept_all<F: Future<Output = Response<ResponseBody>> + Send + 'static>(
    listener: &TcpListener,
    route: impl Fn(&AdminRequest<'_>) -> F + Clone + Send + 'static,
) {
    let mut open = Vec::<(IpAddr, JoinHandle<()>)>::new();
    loop {
        let ((stream, peer), route) = (listen::accept(listener).await, route.clone());
        // The peer's address is not enough: Istio's proxy passes on calls from anywhere as 127.0.0.6, to the pod's IP.
        let is_local = peer.ip().is_loopback() && stream.local_addr().is_ok_and(|it| it.ip().is_loopback());
        let service = service_fn(move |request: Request<Incoming>| {
            let (uri, is_read) = (request.uri(), matches!(*request.method(), Method::GET | Method::HEAD));
            let is_change = request.method() == Method::PUT && uri.path() == LOG_LEVEL_PATH;
            let routed = (is_read || is_change).then(|| route(&AdminRequest { uri, is_change, is_local }));
            async {
                Ok::<_, Infallible>(match routed {
                    Some(routed) => routed.await,
                    None => text(StatusCode::METHOD_NOT_ALLOWED, "this path is read-only"),
                })
            }
        });
        let mut server = http1::Builder::new();
        server.timer(TokioTimer::new()).max_buf_size(MAX_HEADER_BYTES).max_header_size(MAX_HEADER_BYTES);
        let connection = server.serve_connection(TokioIo::new(stream), service);
        open.retain(|(_, connection)| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            open.remove(oldest_of_the_greediest(&open)).1.abort();
        }
        let connection = tokio::spawn(async move {
            if let Err(error) = connection.await {
                debug!(%error, "an admin connection failed");
            }
        });
        open.push((peer.ip(), connection));
        // In a flood, each connection has its turn before the next is taken, and so has the proxy.
        tokio::task::yield_now().await;
    }
}

/// The position of the first connection of the peer that has the most.
fn oldest_of_the_greediest<T>(open: &[(IpAddr, T)]) -> usize {
    let share = |position: &usize| open.iter().filter(|(peer, _)| *peer == open[*position].0).count();
    (0..open.len()).rev().max_by_key(share).unwrap_or_default()
}

fn route(pod: &Pod, request: &AdminRequest<'_>) -> Response<ResponseBody> {
    let (path, is_local) = (request.uri.path(), request.is_local);
    match path {
        "/healthz" => text(StatusCode::OK, "ok"),
        // Readiness ignores the apiserver: an outage there must not take every operator out of its Services.
        "/readyz" => match pod.policy.current() {
            Ok(_) if pod.drain.has_begun() => text(StatusCode::SERVICE_UNAVAILABLE, "the agent is stopping"),
            Ok(_) => text(StatusCode::OK, "ok"),
            Err(refusal) => text(StatusCode::SERVICE_UNAVAILABLE, &refusal.to_string()),
        },
        "/metrics" => typed(metrics::CONTENT_TYPE, metrics::render(vec![pod.read_metrics(Vec::new())]).ok()),
        activity::PATH if is_local => {
            typed("application/json", serde_json::to_string(&pod.activity(HOTTEST)).ok())
        }
        activity::PATH => text(StatusCode::FORBIDDEN, "this names objects, so it is served on loopback only"),
        POLICY_PATH if is_local => {
            typed("application/json", serde_json::to_string(&PolicyDump::of(pod)).ok())
        }
        LOG_LEVEL_PATH if is_local => {
            match log_level::answer(request.is_change.then(|| request.uri.query().unwrap_or_default())) {
                Ok(state) => typed("application/json", Some(state)),
                Err(problem) => text(StatusCode::BAD_REQUEST, &problem),
            }
        }
        POLICY_PATH | LOG_LEVEL_PATH => text(StatusCode::FORBIDDEN, "this is served on loopback only"),
        CA_PATH if is_local => {
            let authority = pod.state.read(CA_FILE).ok().flatten();
            typed("application/x-pem-file", authority.and_then(|pem| String::from_utf8(pem).ok()))
        }
        INTERCEPTS_PATH if is_local => {
            typed("application/json", Some(pod.installation.intercepts.to_string()))
        }
        RECORDING_PATH | PROGRESS_PATH => match &pod.plan {
            Some(plan) if is_local => {
                let (recorder, now) = (plan.lock(), Instant::now());
                let json = match path {
                    PROGRESS_PATH => serde_json::to_string(&recorder.progress(now)),
                    _ => serde_json::to_string(&recorder.recording(now)),
                };
                typed("application/json", json.ok())
            }
            Some(_) => text(StatusCode::FORBIDDEN, "this shows objects, so it is served on loopback only"),
            None => not_found(),
        },
        _ => not_found(),
    }
}

pub fn not_found() -> Response<ResponseBody> {
    text(StatusCode::NOT_FOUND, "try /readyz, /healthz or /metrics")
}

pub fn typed(content_type: &'static str, content: Option<String>) -> Response<ResponseBody> {
    let Some(content) = content else {
        return text(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the reply");
    };
    let mut response = Response::new(body::full(content));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn text(status: StatusCode, line: &str) -> Response<ResponseBody> {
    let mut response = Response::new(body::full(format!("{line}\n")));
    *response.status_mut() = status;
    response
}

//! Counts and logs each request once, however it ends.

use std::time::Instant;

use ctrlmesh_policy::activity::{CANCELLED, DRY_RUN, FORWARDED};
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::{Method, StatusCode};
use tracing::{Level, enabled, info};

use crate::call::Call;
use crate::logging::ACCESS;
use crate::metrics::{AnsweredRequest, PodMetrics};

/// The code that is counted for a request whose caller hung up, as in nginx. No caller sees it.
const CLIENT_CLOSED: u16 = 499;

/// Counts and logs a request when it is dropped, so that one whose caller hangs up is not missed.
pub struct RequestObservation<'a> {
    metrics: &'a PodMetrics,
    started: Instant,
    audit_id: Option<Box<str>>,
    answered: AnsweredRequest<'a>,
}

impl<'a> RequestObservation<'a> {
    pub fn start(metrics: &'a PodMetrics, call: &Call, request: Option<&'a RequestInfo>) -> Self {
        let is_read = matches!(*call.head.method(), Method::GET | Method::HEAD);
        let verb = request.map_or(if is_read { Verb::Get } else { Verb::Other }, |request| request.verb);
        let answered = AnsweredRequest {
            request,
            verb,
            code: CLIENT_CLOSED,
            outcome: CANCELLED,
            exists: false,
            took: Default::default(),
        };
        // The id is needed now, since a request that is cancelled or breaks off gets no reply to take it from.
        let is_logged = enabled!(target: ACCESS, Level::INFO) || enabled!(Level::DEBUG);
        Self {
            metrics,
            started: Instant::now(),
            audit_id: is_logged.then(|| call.audit_id().into()),
            answered,
        }
    }

    pub fn forwarded(mut self, status: StatusCode, call: &Call) {
        self.answered.code = status.as_u16();
        self.answered.outcome = if call.is_forced_dry_run { DRY_RUN } else { FORWARDED };
        self.answered.exists = status.is_success();
    }

    pub fn refused(mut self, status: StatusCode, outcome: &'static str) {
        (self.answered.code, self.answered.outcome) = (status.as_u16(), outcome);
    }
}

impl Drop for RequestObservation<'_> {
    fn drop(&mut self) {
        self.answered.took = self.started.elapsed();
        self.metrics.record(&self.answered);

        let AnsweredRequest { request, verb, code, outcome, took, .. } = self.answered;
        let part = |of: fn(&RequestInfo) -> &String| request.map(of).filter(|part| !part.is_empty());
        info!(
            target: ACCESS,
            verb = verb.as_str(),
            cluster = request.and_then(|it| it.cluster.other()),
            group = part(|it| &it.group),
            resource = part(|it| &it.resource),
            subresource = part(|it| &it.subresource),
            namespace = part(|it| &it.namespace),
            name = part(|it| &it.name),
            code,
            outcome,
            seconds = took.as_secs_f64(),
            audit_id = self.audit_id.as_deref(),
            "request"
        );
    }
}

//! Records what a plan's shadow does. This stage runs around all the others, so it also sees what they refuse.

mod context;
mod locks;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::time::Instant;

use ctrlmesh_policy::breaker::may_write;
use ctrlmesh_policy::lock::peering::is_peering;
use ctrlmesh_wire::request::{RequestInfo, Verb};
use http::header::{ACCEPT_ENCODING, USER_AGENT};

use self::context::StageResult;
use crate::call::{Call, dry_run};
use crate::plan_recorder::NewRequest;

pub use self::context::{OtherStages, PlanStage};

impl PlanStage<'_> {
    pub async fn serve(&self, call: &mut Call, request: Option<&RequestInfo>) -> StageResult {
        self.recorder.lock().note_program(call.header(USER_AGENT).unwrap_or_default());
        // Replies are read and measured here.
        call.head.headers_mut().remove(ACCEPT_ENCODING);
        let Some(request) = request else {
            if call.path().starts_with("/api") {
                self.recorder.lock().discover(Instant::now());
            }
            return self.pass_on(call, None).await;
        };
        if let Some(reply) = locks::answer(self, call, request).await? {
            return Ok(reply);
        }
        if is_unrecorded(request) {
            self.recorder.throttle().await;
            return self.pass_on(call, Some(request)).await;
        }
        let named = call.with_name(request).await?;
        let is_new = self.recorder.lock().begin(&named, &call.query());
        let new = is_new.then(|| NewRequest(self.recorder.clone()));
        self.recorder.throttle().await;
        if request.is("", "serviceaccounts") && request.subresource == "token" && request.verb == Verb::Create
        {
            // It stores nothing, and has no dry run. Whatever the operator does with the token comes here too.
            return Ok(call.send().await?);
        }
        if !may_write(call.head.method().as_str(), Some(request), call.upgrade.is_some()) {
            return read::record(self, call, request, new).await;
        }
        if !dry_run::is_possible(call, request).await? || dry_run::is_callers_own(call, request).await? {
            return self.pass_on(call, Some(request)).await;
        }
        write::record(self, call, request, &named).await
    }
}

/// Events, reviews and kopf's peering say nothing of what an operator does to the cluster.
fn is_unrecorded(request: &RequestInfo) -> bool {
    let is_event = request.is("", "events") || request.is("events.k8s.io", "events");
    (is_event && request.is_write()) || request.is_review() || is_peering(&request.resource)
}

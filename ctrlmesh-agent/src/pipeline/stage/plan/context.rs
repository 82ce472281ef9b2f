//! What the parts of the plan stage are given.

use std::sync::Arc;

use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::RequestInfo;
use futures_util::future::BoxFuture;
use http::Response;

use crate::body::ResponseBody;
use crate::call::{Call, ReplyWithoutSending};
use crate::plan_recorder::PlanRecorder;
use crate::policy::ActivePolicy;

/// What a call ends in, after all stages.
pub type StageResult = Result<Response<ResponseBody>, ReplyWithoutSending>;

/// The other stages, which make each write a dry run and send it.
pub trait OtherStages: Sync {
    fn run<'a>(&'a self, call: &'a mut Call, request: Option<&'a RequestInfo>) -> BoxFuture<'a, StageResult>;
}

/// Serves one request of a plan's shadow.
pub struct PlanStage<'a> {
    pub recorder: &'a Arc<PlanRecorder>,
    pub policy: &'a ActivePolicy,
    pub others: &'a dyn OtherStages,
}

impl PlanStage<'_> {
    /// Leaves the call to the other stages, and records only that they could not make it a dry run.
    pub(super) async fn pass_on(&self, call: &mut Call, request: Option<&RequestInfo>) -> StageResult {
        let result = self.others.run(call, request).await;
        if let Err(ReplyWithoutSending::Refused(Refusal::NoDryRun { why, .. })) = &result {
            let what = request.map_or_else(
                || format!("{} a path that is no resource", call.head.method()),
                ToString::to_string,
            );
            self.recorder.lock().unknown_write(what, why.clone());
        }
        result
    }
}

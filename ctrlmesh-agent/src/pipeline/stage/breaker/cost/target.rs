//! Asks about the object of the caller's own request, unless that may be a leader lock.

use bytes::Bytes;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::RequestInfo;
use http::Response;

use crate::call::dry_run::try_copy;
use crate::call::lookup::{self, ObjectLookup};
use crate::call::pages::ListDetail;
use crate::call::{Call, ReplyWithoutSending};
use crate::policy::ActivePolicy;

/// The object that `request` is about.
pub async fn find(
    policy: &ActivePolicy,
    call: &Call,
    request: &RequestInfo,
    detail: ListDetail,
) -> Result<ObjectLookup, ReplyWithoutSending> {
    if request.name.is_empty() || may_be_renamed(policy, request) {
        return Ok(ObjectLookup::Unknown("its name at the apiserver is not known".to_owned()));
    }
    lookup::object(call, request, detail).await
}

/// What the apiserver answers to a dry run of the write. `None` if it cannot be asked.
pub async fn dry_run(
    policy: &ActivePolicy,
    call: &mut Call,
    request: &RequestInfo,
) -> Result<Option<Response<Bytes>>, Refusal> {
    if may_be_renamed(policy, request) {
        return Ok(None);
    }
    Box::pin(try_copy(call, request)).await
}

/// A leader lock gets its real name only after the rules, so a question about it would be about another object.
fn may_be_renamed(policy: &ActivePolicy, request: &RequestInfo) -> bool {
    request.is_lease() && (policy.shard.is_some() || policy.breaker_rules.dry_run_cause().is_some())
}

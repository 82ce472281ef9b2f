//! Makes a write a server-side dry run, and tells whether a caller's own is one.

use bytes::Bytes;
use ctrlmesh_policy::breaker::dry_run::{self, DryRunSupport};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::body;
use ctrlmesh_wire::request::{AMBIGUOUS_QUERY, RequestInfo, escape};
use http::header::{ACCEPT, ACCEPT_ENCODING};
use http::{HeaderValue, Response, StatusCode};

use super::{Call, unreadable};

/// Makes sure that the call changes nothing, or refuses it. `cause` says why it must change nothing.
pub async fn force(call: &mut Call, request: Option<&RequestInfo>, cause: &str) -> Result<(), Refusal> {
    if let Some(why) = convert(call, request).await? {
        return Err(Refusal::NoDryRun { cause: cause.to_owned(), why: why.to_owned() });
    }
    call.is_forced_dry_run = true;
    Ok(())
}

/// Sends a copy of a write as a dry run, as the caller, and returns the apiserver's answer in JSON.
/// `None` if the copy might be applied for real, in which case nothing is sent.
pub async fn try_copy(call: &mut Call, request: &RequestInfo) -> Result<Option<Response<Bytes>>, Refusal> {
    // Asked before the body is read, because that of an exec or a proxied request may never end.
    if blocker(call, Some(request)).await?.is_some() {
        return Ok(None);
    }
    let mut copy = call.duplicate().await?;
    if convert(&mut copy, Some(request)).await?.is_some() {
        return Ok(None);
    }
    copy.head.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
    copy.head.headers_mut().remove(ACCEPT_ENCODING);
    copy.ask().await.map(Some)
}

/// Whether the server is sure to honour a dry run of the call.
pub async fn is_possible(call: &mut Call, request: &RequestInfo) -> Result<bool, Refusal> {
    Ok(blocker(call, Some(request)).await?.is_none())
}

/// Turns the call into a dry run, or returns why it cannot be one.
async fn convert(call: &mut Call, request: Option<&RequestInfo>) -> Result<Option<&'static str>, Refusal> {
    if let Some(why) = blocker(call, request).await? {
        return Ok(Some(why));
    }
    if request.is_some_and(dry_run::body_overrides_query) {
        let options = call.body().await?;
        if !options.is_empty() {
            let Some(encoding) = call.encoding() else {
                return Ok(Some("the body's Content-Type is unknown"));
            };
            call.set_body(body::dry_run::set(encoding, &options).map_err(unreadable)?);
        }
    }
    call.edit_query(|query| query.set("dryRun", "All"))?;
    Ok(None)
}

/// Whether the caller asks for a dry run, and will get one.
pub async fn is_callers_own(call: &mut Call, request: &RequestInfo) -> Result<bool, Refusal> {
    let body = if dry_run::depends_on_body(request) { call.body().await? } else { Bytes::new() };
    Ok(dry_run::is_asked_for(request, &call.query(), call.encoding(), &body)
        && Box::pin(blocker(call, Some(request))).await?.is_none())
}

/// Why the server might ignore `dryRun` and apply the write, if it might.
async fn blocker(call: &mut Call, request: Option<&RequestInfo>) -> Result<Option<&'static str>, Refusal> {
    Ok(match (dry_run::support(request), request) {
        (DryRunSupport::No(why), _) => Some(why),
        _ if !call.query().is_unambiguous() => Some(AMBIGUOUS_QUERY),
        (DryRunSupport::UnlessAggregated, Some(request)) if !is_unaggregated(call, request).await? => {
            Some("the resource is not known to be built in or custom: an aggregated API may ignore a dry run")
        }
        _ => None,
    })
}

/// Whether the kube-apiserver itself serves the resource. The APIService says so, if the caller may read that.
/// Otherwise discovery must show a custom resource.
async fn is_unaggregated(call: &mut Call, request: &RequestInfo) -> Result<bool, Refusal> {
    if call.route.discovery.unaggregated.get(request).is_some() {
        return Ok(true);
    }
    let (group, version) = (escape(&request.group), escape(&request.version));
    let service =
        get(call, &format!("/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}")).await?;
    let is_unaggregated = match service {
        Some(service) => dry_run::is_local(&service),
        None => (get(call, &format!("/apis/{group}/{version}")).await?)
            .is_some_and(|discovery| dry_run::is_custom_resource(&discovery, &request.resource)),
    };
    if is_unaggregated {
        call.route.discovery.unaggregated.insert(request, ());
    }
    Ok(is_unaggregated)
}

async fn get(call: &mut Call, path: &str) -> Result<Option<Bytes>, Refusal> {
    let reply = call.get_json(path).await?;
    Ok((reply.status() == StatusCode::OK).then(|| reply.into_body()))
}

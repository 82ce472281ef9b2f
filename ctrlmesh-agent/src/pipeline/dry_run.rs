//! Makes a write a server-side dry run, and tells whether a caller's own is one.

use bytes::Bytes;
use ctrlmesh_policy::breaker::dry_run::{self, Support};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::Shard;
use ctrlmesh_wire::body;
use ctrlmesh_wire::request::{AMBIGUOUS, RequestInfo, escape};
use http::header::{ACCEPT, ACCEPT_ENCODING};
use http::{HeaderValue, Response, StatusCode};

use super::call::{Call, unreadable};
use super::forward;
use super::recent::Recent;
use crate::pod::Pod;

/// The resources that the kube-apiserver itself serves. An APIService can take a group over from a CRD at any time.
pub type Unaggregated = Recent<(), 5>;

/// Makes sure that the call changes nothing, or refuses it. `cause` says why it must change nothing.
pub async fn force(
    pod: &Pod,
    call: &mut Call,
    request: Option<&RequestInfo>,
    cause: &str,
) -> Result<(), Refusal> {
    if let Some(why) = convert(pod, call, request).await? {
        return Err(Refusal::NoDryRun { cause: cause.to_owned(), why: why.to_owned() });
    }
    call.is_forced_dry_run = true;
    Ok(())
}

/// Sends a copy of a write as a dry run, as the caller, and returns the apiserver's answer in JSON.
/// `None` if the copy might be applied for real, in which case nothing is sent.
pub async fn try_copy(
    pod: &Pod,
    call: &mut Call,
    request: &RequestInfo,
) -> Result<Option<Response<Bytes>>, Refusal> {
    // Asked before the body is read, because that of an exec or a proxied request may never end.
    if obstacle(pod, call, Some(request)).await?.is_some() {
        return Ok(None);
    }
    let mut copy = call.duplicate().await?;
    if convert(pod, &mut copy, Some(request)).await?.is_some() {
        return Ok(None);
    }
    copy.head.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
    copy.head.headers_mut().remove(ACCEPT_ENCODING);
    forward::whole(forward::exchange(pod, &mut copy).await?).await.map(Some)
}

/// Turns the call into a dry run, or returns why it cannot be one.
async fn convert(
    pod: &Pod,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> Result<Option<&'static str>, Refusal> {
    if let Some(why) = obstacle(pod, call, request).await? {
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

/// Makes a write a dry run if every shard sees its object. A Lease may be a leader lock, so it never is one.
pub async fn force_if_shared(
    pod: &Pod,
    call: &mut Call,
    request: &RequestInfo,
    shard: &Shard,
) -> Result<(), Refusal> {
    if !request.is_write() || request.is_lease() {
        return Ok(());
    }
    let name = match request.is("", "namespaces") {
        true => call.object_name(request).await?.unwrap_or_default(),
        false => String::new(),
    };
    if !shard.view(request).is_shared(&request.namespace, &name) {
        return Ok(());
    }
    force(pod, call, Some(request), "").await.map_err(|refusal| match refusal {
        Refusal::NoDryRun { why, .. } => Refusal::NoSharedDryRun(why),
        other => other,
    })
}

/// Whether the caller asks for a dry run, and will get one.
pub async fn is_callers_own(pod: &Pod, call: &mut Call, request: &RequestInfo) -> Result<bool, Refusal> {
    let body = if dry_run::depends_on_body(request) { call.body().await? } else { Bytes::new() };
    Ok(dry_run::is_asked_for(request, &call.query(), call.encoding(), &body)
        && Box::pin(obstacle(pod, call, Some(request))).await?.is_none())
}

/// Why `dryRun` might be ignored.
async fn obstacle(
    pod: &Pod,
    call: &mut Call,
    request: Option<&RequestInfo>,
) -> Result<Option<&'static str>, Refusal> {
    Ok(match (dry_run::support(request), request) {
        (Support::No(why), _) => Some(why),
        _ if !call.query().is_unambiguous() => Some(AMBIGUOUS),
        (Support::UnlessAggregated, Some(request)) if !is_unaggregated(pod, call, request).await? => {
            Some("the resource is not known to be built in or custom: an aggregated API may ignore a dry run")
        }
        _ => None,
    })
}

/// The APIService settles it, if the caller may read that. Otherwise discovery must show a custom resource.
async fn is_unaggregated(pod: &Pod, call: &mut Call, request: &RequestInfo) -> Result<bool, Refusal> {
    if pod.unaggregated.get(request).is_some() {
        return Ok(true);
    }
    let (group, version) = (escape(&request.group), escape(&request.version));
    let service =
        get(pod, call, &format!("/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}")).await?;
    let is_unaggregated = match service {
        Some(service) => dry_run::is_local(&service),
        None => (get(pod, call, &format!("/apis/{group}/{version}")).await?)
            .is_some_and(|discovery| dry_run::is_custom_resource(&discovery, &request.resource)),
    };
    if is_unaggregated {
        pod.unaggregated.insert(request, ());
    }
    Ok(is_unaggregated)
}

async fn get(pod: &Pod, call: &mut Call, path: &str) -> Result<Option<Bytes>, Refusal> {
    let reply = forward::ask(pod, call, path).await?;
    Ok((reply.status() == StatusCode::OK).then(|| reply.into_body()))
}

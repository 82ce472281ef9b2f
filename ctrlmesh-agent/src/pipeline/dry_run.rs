//! Makes a write a server-side dry run, and tells whether a caller's own is one.

use bytes::Bytes;
use ctrlmesh_api::body;
use ctrlmesh_api::guard::dry_run::{self, Support};
use ctrlmesh_api::refusal::Refusal;
use ctrlmesh_api::request::{AMBIGUOUS, RequestInfo, escape};
use ctrlmesh_api::shard::Shard;
use http::StatusCode;

use super::call::{Call, unreadable};
use super::forward;
use super::recent::Recent;
use crate::pod::Pod;

/// The resources that the kube-apiserver itself serves. An APIService can take a group over from a CRD at any time.
pub type Unaggregated = Recent<(), 5>;

/// Makes sure that the call changes nothing, or refuses it on behalf of the CircuitBreaker `breaker`.
pub async fn force(
    pod: &Pod,
    call: &mut Call,
    request: Option<&RequestInfo>,
    breaker: &str,
) -> Result<(), Refusal> {
    let refuse = |why: &str| Err(Refusal::NoDryRun { breaker: breaker.to_owned(), why: why.to_owned() });
    if let Some(why) = obstacle(pod, call, request).await? {
        return refuse(why);
    }
    if request.is_some_and(dry_run::body_overrides_query) {
        let options = call.body().await?;
        if !options.is_empty() {
            let Some(encoding) = call.encoding() else { return refuse("the body's Content-Type is unknown") };
            call.set_body(body::dry_run::set(encoding, &options).map_err(unreadable)?);
        }
    }
    call.is_forced_dry_run = true;
    call.edit_query(|query| query.set("dryRun", "All"))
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

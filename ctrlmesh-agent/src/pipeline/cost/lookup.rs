//! Reads the objects that a write is about, as the caller.

use bytes::Bytes;
use ctrlmesh_policy::breaker::{StoredObject, Workload};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{Query, RequestInfo, Verb, escape, field_selector};
use ctrlmesh_wire::selector::Labels;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode};

use super::Stop;
use crate::pipeline::call::Call;
use crate::pipeline::collection::Pages;
use crate::pipeline::{self, forward};
use crate::pod::Pod;
use crate::policy::InForce;

pub use crate::pipeline::collection::Detail;

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub enum Found {
    Object(Box<StoredObject>),
    Absent,
    /// Why it is not known.
    Unknown(String),
}

impl Found {
    pub fn labels(&self) -> Option<Labels> {
        match self {
            Self::Object(object) => Some(object.metadata.labels.clone()),
            Self::Absent => Some(Labels::new()),
            Self::Unknown(_) => None,
        }
    }
}

/// The object of the caller's own `request`.
pub async fn target(
    pod: &Pod,
    policy: &InForce,
    call: &Call,
    request: &RequestInfo,
    detail: Detail,
) -> Result<Found, Stop> {
    if request.name.is_empty() || may_be_renamed(policy, request) {
        return Ok(Found::Unknown("its name at the apiserver is not known".to_owned()));
    }
    object(pod, call, request, detail).await
}

/// The object that `request` names. A caller that may list it but not get it will do, and so will one that
/// may only patch a workload.
pub async fn object(pod: &Pod, call: &Call, request: &RequestInfo, detail: Detail) -> Result<Found, Stop> {
    let accept = if detail == Detail::Whole { "application/json" } else { METADATA_ONLY };
    let path = format!("{}/{}", request.collection_path(), escape(&request.name));
    let reply = get(pod, call, &path, accept).await?;
    Ok(match reply.status() {
        StatusCode::OK => match serde_json::from_slice(reply.body()) {
            Ok(object) => Found::Object(object),
            Err(_) => Found::Unknown(format!("{path} is not an object")),
        },
        StatusCode::NOT_FOUND => Found::Absent,
        StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS => {
            return Err(Stop::Answered(Box::new(reply)));
        }
        StatusCode::FORBIDDEN => {
            let mut query = Query::default();
            query.set("fieldSelector", &field_selector::name_is(&request.name));
            match list(call, request, &query, detail)?.next_objects(pod).await {
                Ok(Some(mut objects)) => {
                    objects.pop().map_or(Found::Absent, |it| Found::Object(Box::new(it)))
                }
                Err(busy @ Refusal::Relayed { code: 429, .. }) => return Err(busy.into()),
                _ => (by_empty_patch(pod, call, request, &path).await?)
                    .unwrap_or_else(|| Found::Unknown(missing_right("get", request))),
            }
        }
        status => Found::Unknown(format!("reading {path} as the caller gave {}", status.as_u16())),
    })
}

/// The workload at `path`, as a dry run of a patch that changes nothing shows it. `None` if that shows nothing.
async fn by_empty_patch(
    pod: &Pod,
    call: &Call,
    request: &RequestInfo,
    path: &str,
) -> Result<Option<Found>, Refusal> {
    if Workload::of(request).is_none() {
        return Ok(None);
    }
    let mut patch = call.aside(path, &Query::default(), "application/json")?;
    *patch.head.method_mut() = Method::PATCH;
    patch.head.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/merge-patch+json"));
    patch.set_body("{}");
    let request = RequestInfo { subresource: String::new(), ..request.with_verb(Verb::Patch) };
    let reply = Box::pin(pipeline::dry_run::try_copy(pod, &mut patch, &request)).await.map_err(unsent)?;
    Ok(reply.and_then(|reply| match reply.status() {
        StatusCode::OK => serde_json::from_slice(reply.body()).ok().map(Found::Object),
        StatusCode::NOT_FOUND => Some(Found::Absent),
        _ => None,
    }))
}

/// The `Scale` that `request` writes, if it writes one.
pub async fn scale(
    pod: &Pod,
    call: &Call,
    request: &RequestInfo,
) -> Result<Option<Box<StoredObject>>, Refusal> {
    if request.subresource != "scale" {
        return Ok(None);
    }
    let reply = get(pod, call, call.path(), "application/json").await?;
    Ok(serde_json::from_slice(reply.body()).ok().filter(|_| reply.status() == StatusCode::OK))
}

/// The objects of the resource and namespace of `request` that `query` selects.
pub fn list(call: &Call, request: &RequestInfo, query: &Query<'_>, detail: Detail) -> Result<Pages, Refusal> {
    Pages::of_objects(&call.aside(&request.collection_path(), query, "*/*")?, request, None, detail)
}

/// What the apiserver answers to a dry run of the write. `None` if it cannot be asked.
pub async fn dry_run(
    pod: &Pod,
    policy: &InForce,
    call: &mut Call,
    request: &RequestInfo,
) -> Result<Option<Response<Bytes>>, Refusal> {
    if may_be_renamed(policy, request) {
        return Ok(None);
    }
    Box::pin(pipeline::dry_run::try_copy(pod, call, request)).await.map_err(unsent)
}

pub async fn get(
    pod: &Pod,
    call: &Call,
    path: &str,
    accept: &'static str,
) -> Result<Response<Bytes>, Refusal> {
    let mut aside = call.aside(path, &Query::default(), accept)?;
    let reply = Box::pin(forward::exchange(pod, &mut aside)).await.map_err(unsent)?;
    forward::whole(reply).await.map_err(unsent)
}

/// Why the objects of `request` could not be listed.
pub fn list_failure(failure: &Refusal, request: &RequestInfo) -> String {
    match failure {
        Refusal::Relayed { code: 403, .. } => missing_right("list", request),
        Refusal::Relayed { code, .. } => format!("listing {} as the caller gave {code}", request.resource),
        other => other.to_string(),
    }
}

fn missing_right(verb: &str, request: &RequestInfo) -> String {
    let RequestInfo { group, resource, namespace, .. } = request;
    let place = if namespace.is_empty() { "in all namespaces".to_owned() } else { format!("in {namespace}") };
    format!(
        "the apiserver answered 403 to the caller, which needs this right {place}: \
         {{apiGroups: [{group:?}], resources: [{resource}], verbs: [{verb}]}}"
    )
}

/// A leader lock gets its real name only after the rules, so a question about it would be about another object.
fn may_be_renamed(policy: &InForce, request: &RequestInfo) -> bool {
    request.is_lease() && (policy.shard.is_some() || policy.guards.dry_run_cause().is_some())
}

/// The caller must not be told that its write may have been applied, when only a question about it broke off.
fn unsent(refusal: Refusal) -> Refusal {
    match refusal {
        Refusal::Interrupted(why) => Refusal::Unreachable(why),
        other => other,
    }
}

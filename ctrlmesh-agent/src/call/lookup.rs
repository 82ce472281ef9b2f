//! Reads the objects that a write is about, as the caller.

use bytes::Bytes;
use ctrlmesh_policy::breaker::{StoredObject, WorkloadKind};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb, escape, field_selector};
use ctrlmesh_wire::selector::Labels;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode};
use serde_json::Value;

use super::pages::{ListDetail, ListPager};
use super::{Call, ReplyWithoutSending, dry_run, unless_busy};

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// The result of looking for one object.
pub enum ObjectLookup {
    Object(Box<StoredObject>),
    Absent,
    /// The caller cannot tell, for this reason.
    Unknown(String),
}

impl ObjectLookup {
    pub fn labels(&self) -> Option<Labels> {
        match self {
            Self::Object(object) => Some(object.metadata.labels.clone()),
            Self::Absent => Some(Labels::new()),
            Self::Unknown(_) => None,
        }
    }
}

/// The object that `request` names. A caller that may list it but not get it will do, and so will one that
/// may only patch a workload.
pub async fn object(
    call: &Call,
    request: &RequestInfo,
    detail: ListDetail,
) -> Result<ObjectLookup, ReplyWithoutSending> {
    let accept = if detail == ListDetail::Whole { "application/json" } else { METADATA_ONLY };
    let path = format!("{}/{}", request.collection_path(), escape(&request.name));
    let reply = call.lookup_call(&path, &QueryString::default(), accept)?.ask().await?;
    Ok(match reply.status() {
        StatusCode::OK => match serde_json::from_slice(reply.body()) {
            Ok(object) => ObjectLookup::Object(object),
            Err(_) => ObjectLookup::Unknown(format!("{path} is not an object")),
        },
        StatusCode::NOT_FOUND => ObjectLookup::Absent,
        StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS => {
            return Err(ReplyWithoutSending::Answered(Box::new(reply)));
        }
        StatusCode::FORBIDDEN => {
            let mut query = QueryString::default();
            query.set("fieldSelector", &field_selector::name_is(&request.name));
            match list(call, request, &query, detail)?.next_objects().await {
                Ok(Some(mut objects)) => {
                    objects.pop().map_or(ObjectLookup::Absent, |it| ObjectLookup::Object(Box::new(it)))
                }
                Err(busy @ Refusal::Relayed { code: 429, .. }) => return Err(busy.into()),
                _ => (by_empty_patch(call, request, &path).await?)
                    .unwrap_or_else(|| ObjectLookup::Unknown(missing_right("get", request))),
            }
        }
        status => ObjectLookup::Unknown(format!("reading {path} as the caller gave {}", status.as_u16())),
    })
}

/// The workload at `path`, as a dry run of a patch that changes nothing shows it. `None` if that shows nothing.
async fn by_empty_patch(
    call: &Call,
    request: &RequestInfo,
    path: &str,
) -> Result<Option<ObjectLookup>, Refusal> {
    if WorkloadKind::of(request).is_none() {
        return Ok(None);
    }
    Ok(empty_patch(call, request, path).await?.and_then(|reply| match reply.status() {
        StatusCode::OK => serde_json::from_slice(reply.body()).ok().map(ObjectLookup::Object),
        StatusCode::NOT_FOUND => Some(ObjectLookup::Absent),
        _ => None,
    }))
}

/// The reply to a dry run of a patch of `path` that changes nothing.
async fn empty_patch(
    call: &Call,
    request: &RequestInfo,
    path: &str,
) -> Result<Option<Response<Bytes>>, Refusal> {
    let mut patch = call.lookup_call(path, &QueryString::default(), "application/json")?;
    *patch.head.method_mut() = Method::PATCH;
    patch.head.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/merge-patch+json"));
    patch.set_body("{}");
    let request = RequestInfo { subresource: String::new(), ..request.with_verb(Verb::Patch) };
    Box::pin(dry_run::try_copy(&mut patch, &request)).await?.map(unless_busy).transpose()
}

/// Every field of the object that `write` is about, as [`before_write`] gives it, or null if there is no such object.
/// A caller that may only list or patch it will do. `None` if the caller cannot tell.
pub async fn whole_object(call: &Call, write: &RequestInfo) -> Result<Option<Value>, Refusal> {
    if write.name.is_empty() || (write.verb == Verb::Create && write.subresource.is_empty()) {
        return Ok(Some(Value::Null));
    }
    let read = |reply: &Response<Bytes>| match reply.status() {
        StatusCode::OK => serde_json::from_slice::<Value>(reply.body()).ok(),
        StatusCode::NOT_FOUND => Some(Value::Null),
        _ => None,
    };
    let reply = before_write(call, write).await?;
    if reply.status() != StatusCode::FORBIDDEN {
        return Ok(read(&reply));
    }
    if write.subresource != "scale" {
        let mut query = QueryString::default();
        query.set("fieldSelector", &field_selector::name_is(&write.name));
        let listed = call.lookup_call(&write.collection_path(), &query, "application/json")?.ask().await?;
        if let Some(list) = read(&unless_busy(listed)?) {
            return Ok(Some(list["items"][0].clone()));
        }
    }
    Ok(empty_patch(call, write, call.path()).await?.as_ref().and_then(read))
}

/// The `Scale` that `request` writes, if it writes one.
pub async fn scale(call: &Call, request: &RequestInfo) -> Result<Option<Box<StoredObject>>, Refusal> {
    if request.subresource != "scale" {
        return Ok(None);
    }
    let reply = call.get_json(call.path()).await?;
    Ok(serde_json::from_slice(reply.body()).ok().filter(|_| reply.status() == StatusCode::OK))
}

/// The objects of the resource and namespace of `request` that `query` selects.
pub fn list(
    call: &Call,
    request: &RequestInfo,
    query: &QueryString<'_>,
    detail: ListDetail,
) -> Result<ListPager, Refusal> {
    ListPager::new(&call.lookup_call(&request.collection_path(), query, "*/*")?, None, detail)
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

/// Gets the object that `write` is about, in the form in which a dry run of that write returns it.
pub async fn before_write(call: &Call, write: &RequestInfo) -> Result<Response<Bytes>, Refusal> {
    let scale = if write.subresource == "scale" { "/scale" } else { "" };
    call.get_json(&format!("{}/{}{scale}", write.collection_path(), escape(&write.name))).await
}

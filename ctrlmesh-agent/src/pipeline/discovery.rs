//! Learns whether a resource is namespaced, and whether it is custom, for the few requests whose fate depends on it.

use ctrlmesh_policy::breaker::dry_run::is_custom_resource;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::Scope;
use ctrlmesh_wire::request::{RequestInfo, escape};
use http::StatusCode;
use serde::Deserialize;

use super::call::Call;
use super::forward;
use super::recent::Recent;
use crate::pod::Pod;

/// What discovery has said of the resources that exist. A CRD can be deleted and made again with the other scope.
pub type Scopes = Recent<Facts, 60>;

#[derive(Clone, Copy)]
pub struct Facts {
    scope: Scope,
    is_custom: bool,
}

#[derive(Deserialize)]
struct ResourceList {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    namespaced: bool,
}

/// Where the apiserver says that there is no such resource, or no such caller, the answer is the
/// stricter `Namespaced`: the request itself then gets the apiserver's own error.
pub async fn scope(pod: &Pod, call: &Call, request: &RequestInfo) -> Result<Scope, Refusal> {
    Ok(facts(pod, call, request).await?.map_or(Scope::Namespaced, |it| it.scope))
}

pub async fn is_namespaced_custom(pod: &Pod, call: &Call, request: &RequestInfo) -> Result<bool, Refusal> {
    Ok(facts(pod, call, request).await?.is_some_and(|it| it.is_custom && it.scope == Scope::Namespaced))
}

async fn facts(pod: &Pod, call: &Call, request: &RequestInfo) -> Result<Option<Facts>, Refusal> {
    if let Some(facts) = pod.scopes.get(request) {
        return Ok(Some(facts));
    }
    let path = match request.group.as_str() {
        "" => format!("/api/{}", escape(&request.version)),
        group => format!("/apis/{}/{}", escape(group), escape(&request.version)),
    };
    let reply = forward::ask(pod, call, &path).await?;
    let unknown = |why: String| {
        Refusal::NotReady(format!("it must learn the resource's scope from {path}, which {why}"))
    };
    let list: ResourceList = match reply.status() {
        StatusCode::OK => {
            serde_json::from_slice(reply.body()).map_err(|_| unknown("is no resource list".into()))?
        }
        StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED => return Ok(None),
        status => return Err(unknown(format!("answered {status}"))),
    };
    let Some(resource) = list.resources.iter().find(|resource| resource.name == request.resource) else {
        return Ok(None);
    };
    let scope = if resource.namespaced { Scope::Namespaced } else { Scope::Cluster };
    let facts = Facts { scope, is_custom: is_custom_resource(reply.body(), &request.resource) };
    pod.scopes.insert(request, facts);
    Ok(Some(facts))
}

//! Learns whether a resource is namespaced, and whether it is custom, for the few requests whose fate depends on it.

use ctrlmesh_policy::breaker::dry_run::is_custom_resource;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::ResourceScope;
use ctrlmesh_wire::request::{RequestInfo, escape};
use http::StatusCode;
use serde::Deserialize;

use super::Call;
use super::resource_cache::DiscoveredResource;

#[derive(Deserialize)]
struct ApiResourceList {
    resources: Vec<ApiResource>,
}

#[derive(Deserialize)]
struct ApiResource {
    name: String,
    namespaced: bool,
}

/// Where the apiserver says that there is no such resource, or no such caller, the answer is the
/// stricter `Namespaced`: the request itself then gets the apiserver's own error.
pub async fn scope(call: &Call, request: &RequestInfo) -> Result<ResourceScope, Refusal> {
    Ok(discover(call, request).await?.map_or(ResourceScope::Namespaced, |it| it.scope))
}

pub async fn is_namespaced_custom(call: &Call, request: &RequestInfo) -> Result<bool, Refusal> {
    Ok(discover(call, request).await?.is_some_and(|it| it.is_custom && it.scope == ResourceScope::Namespaced))
}

async fn discover(call: &Call, request: &RequestInfo) -> Result<Option<DiscoveredResource>, Refusal> {
    if let Some(discovered) = call.route.discovery.resources.get(request) {
        return Ok(Some(discovered));
    }
    let path = match request.group.as_str() {
        "" => format!("/api/{}", escape(&request.version)),
        group => format!("/apis/{}/{}", escape(group), escape(&request.version)),
    };
    let reply = call.get_json(&path).await?;
    let unknown = |why: String| {
        Refusal::NotReady(format!("it must learn the resource's scope from {path}, which {why}"))
    };
    let list: ApiResourceList = match reply.status() {
        StatusCode::OK => {
            serde_json::from_slice(reply.body()).map_err(|_| unknown("is no resource list".into()))?
        }
        StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED => return Ok(None),
        status => return Err(unknown(format!("answered {status}"))),
    };
    let Some(resource) = list.resources.iter().find(|resource| resource.name == request.resource) else {
        return Ok(None);
    };
    let scope = if resource.namespaced { ResourceScope::Namespaced } else { ResourceScope::Cluster };
    let discovered =
        DiscoveredResource { scope, is_custom: is_custom_resource(reply.body(), &request.resource) };
    call.route.discovery.resources.insert(request, discovered);
    Ok(Some(discovered))
}

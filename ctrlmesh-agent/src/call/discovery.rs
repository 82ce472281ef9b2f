//! Learns whether a resource is namespaced, whether it is custom, and which resource a kind is, for the few requests
//! whose fate depends on it.

use bytes::Bytes;
use ctrlmesh_policy::breaker::dry_run::is_custom_resource;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_policy::shard::ResourceScope;
use ctrlmesh_wire::owner::OwnerRef;
use ctrlmesh_wire::request::{RequestInfo, escape};
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::resource_cache::DiscoveredResource;
use super::{Call, relayed};

#[derive(Deserialize)]
struct ApiResourceList {
    resources: Vec<ApiResource>,
}

#[derive(Deserialize)]
struct ApiResource {
    name: String,
    #[serde(default)]
    kind: String,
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

/// A request for `owner`, which is in the namespace and cluster of `child`. `None` if it is of no namespaced resource.
pub async fn owner_of(
    call: &Call,
    child: &RequestInfo,
    owner: &OwnerRef,
) -> Result<Option<RequestInfo>, Refusal> {
    let (group, version) = owner.group_and_version();
    let kind = RequestInfo {
        group: group.to_owned(),
        version: version.to_owned(),
        resource: owner.kind.clone(),
        subresource: String::new(),
        name: owner.name.clone(),
        ..child.clone()
    };
    let (version, resource) = match call.route.discovery.kinds.get(&kind) {
        Some(served) => served,
        None => {
            let Some(served) = serving(call, &kind).await? else { return Ok(None) };
            call.route.discovery.kinds.insert(&kind, served.clone());
            served
        }
    };
    Ok(Some(RequestInfo { version, resource, ..kind }))
}

/// The version and the namespaced resource that serve the kind in `kind.resource`.
async fn serving(call: &Call, kind: &RequestInfo) -> Result<Option<(String, String)>, Refusal> {
    let find = async |version: String| {
        let list = get::<ApiResourceList>(call, &version_path(&kind.group, &version)).await?;
        let mut resources = list.into_iter().flat_map(|(list, _)| list.resources);
        let found = resources.find(|it| it.kind == kind.resource && it.namespaced && !it.name.contains('/'));
        Ok::<_, Refusal>(found.map(|it| (version, it.name)))
    };
    let found = find(kind.version.clone()).await?;
    if found.is_some() || kind.group.is_empty() {
        return Ok(found);
    }
    // An owner reference keeps the version that it was made with, after that has ceased to be served.
    let group = get::<APIGroup>(call, &format!("/apis/{}", escape(&kind.group))).await?;
    match group.and_then(|(group, _)| group.preferred_version) {
        Some(preferred) => find(preferred.version).await,
        None => Ok(None),
    }
}

/// The path of the discovery document that lists the resources of a group's version.
pub fn version_path(group: &str, version: &str) -> String {
    match group {
        "" => format!("/api/{}", escape(version)),
        group => format!("/apis/{}/{}", escape(group), escape(version)),
    }
}

/// As [`document`], but also `None` if there is no such caller.
async fn get<T: DeserializeOwned>(call: &Call, path: &str) -> Result<Option<(T, Bytes)>, Refusal> {
    match document(call, path).await {
        Err(Refusal::Relayed { code: 401, .. }) => Ok(None),
        read => read,
    }
}

/// The discovery document at `path`, and its text. `None` if there is none.
pub async fn document<T: DeserializeOwned>(call: &Call, path: &str) -> Result<Option<(T, Bytes)>, Refusal> {
    let reply = call.get_json(path).await?;
    let unknown =
        |why: &str| Refusal::NotReady(format!("it must learn about the resource from {path}, which {why}"));
    match reply.status() {
        StatusCode::OK => {
            let document = serde_json::from_slice(reply.body()).map_err(|_| unknown("is malformed"))?;
            Ok(Some((document, reply.into_body())))
        }
        StatusCode::NOT_FOUND => Ok(None),
        StatusCode::UNAUTHORIZED => Err(relayed(&reply)),
        status => Err(unknown(&format!("answered {status}"))),
    }
}

async fn discover(call: &Call, request: &RequestInfo) -> Result<Option<DiscoveredResource>, Refusal> {
    if let Some(discovered) = call.route.discovery.resources.get(request) {
        return Ok(Some(discovered));
    }
    let path = version_path(&request.group, &request.version);
    let Some((list, text)) = get::<ApiResourceList>(call, &path).await? else { return Ok(None) };
    let Some(resource) = list.resources.iter().find(|resource| resource.name == request.resource) else {
        return Ok(None);
    };
    let scope = if resource.namespaced { ResourceScope::Namespaced } else { ResourceScope::Cluster };
    let discovered = DiscoveredResource { scope, is_custom: is_custom_resource(&text, &request.resource) };
    call.route.discovery.resources.insert(request, discovered);
    Ok(Some(discovered))
}

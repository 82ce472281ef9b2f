//! Finds the collections that the apiserver serves for the groups and resources that rules name.

use std::collections::BTreeSet;

use ctrlmesh_api::resource::names::{ANY, is_namespaced_builtin};
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::request::{QueryString, RequestInfo, Verb, escape};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIGroupList, APIResourceList};

use crate::call::discovery::{document, version_path};
use crate::call::pages::{ListDetail, ListPager};
use crate::call::{Call, lookup};

/// The query for the pods that have neither succeeded nor failed.
pub const UNFINISHED_PODS: &str = "fieldSelector=status.phase!%3DSucceeded,status.phase!%3DFailed";
/// The groups whose built-in resources every supported Kubernetes serves as `v1`, so that discovery can be skipped.
const ALWAYS_V1: [&str; 2] = ["", "apps"];

/// The metadata of the objects of `resource` whose removal can cost something.
pub fn list(call: &Call, resource: &RequestInfo) -> Result<ListPager, Refusal> {
    let query = QueryString::new(if resource.is("", "pods") { UNFINISHED_PODS } else { "" });
    lookup::list(call, resource, &query, ListDetail::Metadata)
}

/// A delete for each served resource among `wanted`, in the cluster of `place`. If `place` has a namespace, they are
/// in it, and cluster-scoped resources are left out.
pub async fn resolve(
    call: &Call,
    place: &RequestInfo,
    wanted: &BTreeSet<(String, String)>,
) -> Result<Vec<RequestInfo>, Refusal> {
    let mut found: Vec<RequestInfo> = Vec::new();
    let mut add = |group: &str, version: &str, resource: &str, is_namespaced: bool| {
        if (is_namespaced || place.namespace.is_empty()) && !found.iter().any(|it| it.is(group, resource)) {
            let (group, version, resource) = (group.to_owned(), version.to_owned(), resource.to_owned());
            let (namespace, cluster) = (place.namespace.clone(), place.cluster.clone());
            found.push(RequestInfo {
                group,
                version,
                resource,
                namespace,
                cluster,
                ..RequestInfo::to(Verb::Delete)
            });
        }
    };
    let mut groups = BTreeSet::new();
    for (group, resource) in wanted {
        let is_v1 = ALWAYS_V1.contains(&group.as_str()) || (group == "batch" && resource == "jobs");
        match is_namespaced_builtin(group, resource).filter(|_| is_v1) {
            Some(is_namespaced) => add(group, "v1", resource, is_namespaced),
            None => drop(groups.insert(group.as_str())),
        }
    }
    for (group, version) in versions(call, &groups).await? {
        let served = match document::<APIResourceList>(call, &version_path(&group, &version)).await {
            Err(busy @ Refusal::Relayed { code: 429, .. }) => return Err(busy),
            // An aggregated API that is down must not stop the rules that only reach it by a wildcard.
            Err(_) if !groups.contains(group.as_str()) => None,
            served => served?,
        };
        for resource in served.into_iter().flat_map(|(it, _)| it.resources) {
            let is_wanted =
                wanted.iter().any(|(g, r)| (*g == group || g == ANY) && (*r == resource.name || r == ANY));
            let is_removable =
                ["list", "delete"].iter().all(|verb| resource.verbs.iter().any(|it| it == verb));
            if is_wanted && is_removable && !resource.name.contains('/') {
                add(&group, &version, &resource.name, resource.namespaced);
            }
        }
    }
    Ok(found)
}

/// Each of `groups` with each of its versions, the preferred one first.
async fn versions(call: &Call, groups: &BTreeSet<&str>) -> Result<Vec<(String, String)>, Refusal> {
    let mut served = Vec::new();
    if groups.contains(ANY) {
        served
            .extend(document::<APIGroupList>(call, "/apis").await?.into_iter().flat_map(|(it, _)| it.groups));
    } else {
        for group in groups {
            if !group.is_empty() {
                let named = document::<APIGroup>(call, &format!("/apis/{}", escape(group))).await?;
                served.extend(named.map(|(it, _)| it));
            }
        }
    }
    let core = (groups.contains("") || groups.contains(ANY)).then(|| (String::new(), "v1".to_owned()));
    let named = served.into_iter().flat_map(|APIGroup { name, versions, .. }| {
        versions.into_iter().map(move |it| (name.clone(), it.version))
    });
    Ok(core.into_iter().chain(named).collect())
}

//! Learns whether a resource is namespaced, for the few requests whose fate depends on it.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ctrlmesh_api::refusal::Refusal;
use ctrlmesh_api::request::{Query, RequestInfo, escape};
use ctrlmesh_api::shard::Scope;
use http::StatusCode;
use serde::Deserialize;

use super::call::Call;
use super::forward;
use crate::pod::Pod;

/// A CRD can be deleted and made again with the other scope.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// What discovery has said lately, by group and resource. Only resources that exist get an entry.
#[derive(Default)]
pub struct Scopes(Mutex<HashMap<(String, String), (Scope, Instant)>>);

#[derive(Deserialize)]
struct ResourceList {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    namespaced: bool,
}

impl Scopes {
    fn lock(&self) -> MutexGuard<'_, HashMap<(String, String), (Scope, Instant)>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|_, (_, learnt)| learnt.elapsed() < TRUSTED_FOR);
        known
    }
}

/// Where the apiserver says that there is no such resource, or no such caller, the answer is the
/// stricter `Namespaced`: the request itself then gets the apiserver's own error.
pub async fn scope(pod: &Pod, call: &Call, request: &RequestInfo) -> Result<Scope, Refusal> {
    let key = (request.group.clone(), request.resource.clone());
    if let Some((scope, _)) = pod.scopes.lock().get(&key) {
        return Ok(*scope);
    }
    let path = match request.group.as_str() {
        "" => format!("/api/{}", escape(&request.version)),
        group => format!("/apis/{}/{}", escape(group), escape(&request.version)),
    };
    let mut ask = call.aside(&path, &Query::default(), "application/json")?;
    let reply = forward::whole(forward::exchange(pod, &mut ask).await?).await?;
    let unknown = |why: String| {
        Refusal::NotReady(format!("it must learn the resource's scope from {path}, which {why}"))
    };
    let list: ResourceList = match reply.status() {
        StatusCode::OK => {
            serde_json::from_slice(reply.body()).map_err(|_| unknown("is no resource list".into()))?
        }
        StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED => return Ok(Scope::Namespaced),
        status => return Err(unknown(format!("answered {status}"))),
    };
    let Some(resource) = list.resources.iter().find(|resource| resource.name == request.resource) else {
        return Ok(Scope::Namespaced);
    };
    let scope = if resource.namespaced { Scope::Namespaced } else { Scope::Cluster };
    pod.scopes.lock().insert(key, (scope, Instant::now()));
    Ok(scope)
}

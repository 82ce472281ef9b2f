//! Reads and changes one CircuitBreaker, for the commands that act on one.

use anyhow::{Context, Result, bail};
use ctrlmesh_api::resource::CircuitBreaker;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::Value;

use super::listing::list;
use super::{readable_error, status_code};

/// The CircuitBreaker `name`, if there is one.
pub async fn find(api: &Api<CircuitBreaker>, name: &str) -> Result<Option<CircuitBreaker>> {
    match api.get(name).await.map_err(readable_error) {
        Err(error) if status_code(&error) == Some(404) => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read CircuitBreaker/{name}")),
    }
}

/// The CircuitBreaker `name`. If there is none, the error names those that exist.
pub async fn get(api: &Api<CircuitBreaker>, name: &str) -> Result<CircuitBreaker> {
    if let Some(breaker) = find(api, name).await? {
        return Ok(breaker);
    }
    let others = list(api, ListParams::default()).await.unwrap_or_default();
    let hint = match others.iter().map(ResourceExt::name_any).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "pick the operator's with -n".to_owned(),
        names => format!("it has {names}"),
    };
    bail!("namespace {} has no CircuitBreaker {name:?}; {hint}", api.namespace().unwrap_or_default())
}

/// Applies a JSON merge patch to the CircuitBreaker `name`.
pub async fn patch(api: &Api<CircuitBreaker>, name: &str, change: Value) -> Result<CircuitBreaker> {
    let patched = api.patch(name, &PatchParams::default(), &Patch::Merge(change)).await;
    patched.map_err(readable_error).with_context(|| format!("cannot change CircuitBreaker/{name}"))
}

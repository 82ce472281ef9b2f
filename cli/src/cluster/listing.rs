//! Gets objects, and lists them a page at a time.

use std::fmt::Debug;

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{readable_error, status_code};

/// How many objects one page of a list has.
pub const PAGE_SIZE: u32 = 500;

/// The API of a resource in one namespace or, with `None`, in all.
pub fn api<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    namespace.map_or_else(|| Api::all(client.clone()), |it| Api::namespaced(client.clone(), it))
}

/// The object at `path`, if there is one. It is untyped, so that it has every field.
pub async fn get(client: &Client, path: &str) -> Result<Option<Value>> {
    match client.request(hyper::Request::get(path).body(Vec::new())?).await.map_err(readable_error) {
        Err(error) if status_code(&error) == Some(404) => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {path}")),
    }
}

/// Lists every object that `wanted` selects, a page at a time.
pub async fn list<K>(api: &Api<K>, wanted: ListParams) -> Result<Vec<K>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let resource = api.resource_url().rsplit('/').next().unwrap_or_default();
    let (mut items, mut page) = (Vec::new(), wanted.limit(PAGE_SIZE));
    loop {
        let listed = api
            .list(&page)
            .await
            .map_err(readable_error)
            .with_context(|| format!("cannot list {resource}"))?;
        items.extend(listed.items.into_iter().map(|mut item| {
            item.meta_mut().managed_fields = None;
            item
        }));
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(items);
        }
    }
}

/// List parameters with this label selector.
pub fn labelled(selector: &str) -> ListParams {
    ListParams::default().labels(selector)
}

/// List parameters that select the objects called `name`.
pub fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

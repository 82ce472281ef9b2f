//! Reads and writes Kubernetes objects in one call, to set a test up. Unlike [`RequestBuilder::send`](super::RequestBuilder::send), these fail on any status but 2xx.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Client;
use crate::wait::eventually;

impl Client {
    /// Gets an object or a list.
    pub async fn read(&self, path: impl AsRef<str>) -> Result<Value> {
        self.get(path).send().await?.success()?.json()
    }

    /// Gets the present version of `object`.
    pub async fn read_again(&self, object: &Value) -> Result<Value> {
        self.read(path(object)?).await
    }

    /// The names in the list at `path`, which must end in `?` or `&`, read in pages of `limit`.
    pub async fn paged_names(&self, path: &str, limit: usize) -> Result<Vec<String>> {
        let (mut names, mut token) = (Vec::new(), String::new());
        loop {
            let page = self.get(format!("{path}limit={limit}&continue={token}")).send().await?.success()?;
            names.extend(page.names()?);
            token = page.json()?["metadata"]["continue"].as_str().unwrap_or_default().to_owned();
            if token.is_empty() {
                return Ok(names);
            }
        }
    }

    /// Creates `object` where its `apiVersion`, `kind` and `metadata.namespace` say, and returns it as stored.
    pub async fn create(&self, object: Value) -> Result<Value> {
        self.post(collection(&object)?).json(&object).send().await?.success()?.json()
    }

    /// Creates or updates `object` by server-side apply.
    pub async fn apply(&self, object: Value) -> Result<Value> {
        let request = self.request("PATCH", format!("{}?fieldManager=test&force=true", path(&object)?));
        request.body("application/apply-patch+yaml", object.to_string()).send().await?.success()?.json()
    }

    /// Changes the object at `path` by a JSON merge patch.
    pub async fn merge(&self, path: impl AsRef<str>, patch: Value) -> Result<Value> {
        let request = self.request("PATCH", path).body("application/merge-patch+json", patch.to_string());
        request.send().await?.success()?.json()
    }

    /// Deletes `object`.
    pub async fn remove(&self, object: &Value) -> Result<()> {
        self.delete(path(object)?).send().await?.success().map(drop)
    }

    /// Defines a custom resource `group/v1` that takes any fields, and waits until it is served.
    /// `scope` is `Namespaced` or `Cluster`. Returns the path that lists all of them.
    pub async fn define(&self, group: &str, kind: &str, scope: &str) -> Result<String> {
        let plural = plural(kind);
        self.apply(json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": scope,
                "names": {"kind": kind, "plural": plural},
                "versions": [{
                    "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                }],
            },
        }))
        .await?;
        let list = format!("/apis/{group}/v1/{plural}");
        // Only the watch cache can answer this, and until it is warm the apiserver refuses watches.
        let cached = format!("{list}?resourceVersion=0");
        eventually(&format!("{list} is served"), || self.read(&cached)).await?;
        Ok(list)
    }
}

fn path(object: &Value) -> Result<String> {
    let name = object["metadata"]["name"].as_str().with_context(|| format!("no name in {object}"))?;
    Ok(format!("{}/{name}", collection(object)?))
}

fn collection(object: &Value) -> Result<String> {
    let field = |name: &str| object[name].as_str().with_context(|| format!("no {name} in {object}"));
    let (version, resource) = (field("apiVersion")?, plural(field("kind")?));
    let root = if version.contains('/') { "apis" } else { "api" };
    Ok(match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{resource}"),
        None => format!("/{root}/{version}/{resource}"),
    })
}

/// The resource name of `kind`. This is right for every built-in kind, which saves a round of discovery.
fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind == "endpoints" => kind,
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    }
}

//! The few ways in which the manager writes. Each error names its object.

use std::fmt::Debug;

use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::{debug, info};

pub const MANAGER: &str = "ctrlmesh-manager";

/// A namespaced object that can be sent and read back.
pub trait Object:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Serialize + DeserializeOwned + Clone + Debug
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Serialize
        + DeserializeOwned
        + Clone
        + Debug
{
}

pub struct Writer(pub Client);

/// An apiserver's refusal, without the dump of its whole reply that kube gives.
#[derive(Debug)]
struct Refused(u16, String);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.1, self.0)
    }
}

impl std::error::Error for Refused {}

impl Writer {
    /// Sets the fields that `object` has, and leaves the others.
    pub async fn apply<K: Object>(&self, object: &K) -> Result<()> {
        let params = PatchParams::apply(MANAGER).force();
        outcome(
            "write",
            object,
            self.api(object).patch(&object.name_any(), &params, &Patch::Apply(object)).await,
        )
    }

    /// Creates `object` or, if it has a `resourceVersion`, replaces that version.
    pub async fn put<K: Object>(&self, object: &K) -> Result<()> {
        let (api, params) = (self.api(object), post());
        match object.resource_version() {
            Some(_) => outcome("restore", object, api.replace(&object.name_any(), &params, object).await),
            None => outcome("create", object, api.create(&params, object).await),
        }
    }

    /// As [`Self::put`], but it leaves the fields that `object` lacks.
    pub async fn merge<K: Object>(&self, object: &K) -> Result<()> {
        if object.resource_version().is_none() {
            return self.put(object).await;
        }
        self.patch(object, object).await
    }

    /// Sends a merge patch for `object`.
    pub async fn patch<K: Object>(&self, object: &K, patch: &(impl Serialize + Debug)) -> Result<()> {
        let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        outcome(
            "write",
            object,
            self.api(object).patch(&object.name_any(), &params, &Patch::Merge(patch)).await,
        )
    }

    /// Deletes this very object, and no successor of the same name.
    pub async fn delete<K: Object>(&self, object: &K) -> Result<()> {
        self.delete_at(object, None).await
    }

    /// Deletes `object`, unless it has changed since it was read.
    pub async fn delete_unchanged<K: Object>(&self, object: &K) -> Result<()> {
        self.delete_at(object, object.resource_version()).await
    }

    async fn delete_at<K: Object>(&self, object: &K, resource_version: Option<String>) -> Result<()> {
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version });
        let deleted = self.api(object).delete(&object.name_any(), &params).await;
        outcome("delete", object, deleted)
    }

    /// Replaces the status, unless `object` has changed since it was read: slots must not be given out twice.
    pub async fn status<K: Object>(&self, object: &K, status: &impl Serialize) -> Result<()> {
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version()},
            {"op": "add", "path": "/status", "value": status},
        ]);
        // The reply is left untyped, since the spec in it may be one that does not parse.
        let url = format!(
            "{}/{}/status?fieldManager={MANAGER}",
            self.api(object).resource_url(),
            object.name_any()
        );
        let request = http::Request::patch(url).header("content-type", "application/json-patch+json");
        let reply = self.0.request::<Value>(request.body(operations.to_string().into_bytes())?).await;
        reply.map_err(|error| {
            explain(error).context(format!("cannot write the status of {}", describe(object)))
        })?;
        debug!(object = describe(object), "status written");
        Ok(())
    }

    fn api<K: Object>(&self, object: &K) -> Api<K> {
        Api::namespaced(self.0.clone(), &object.namespace().unwrap_or_default())
    }
}

pub fn post() -> PostParams {
    PostParams { field_manager: Some(MANAGER.to_owned()), dry_run: false }
}

/// Whether a write failed only because the caches were behind.
pub fn is_race(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Refused(409, _)))
}

/// Whether a request failed for want of a right or an object, which trying again will not bring.
pub fn is_denied(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Refused(403 | 404, _)))
}

pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => Refused(status.code, status.message.clone()).into(),
        other => anyhow::anyhow!("{other}"),
    }
}

fn outcome<T>(action: &str, object: &impl Object, result: kube::Result<T>) -> Result<()> {
    match result {
        Ok(_) => info!(action, object = describe(object), "written"),
        Err(kube::Error::Api(status)) if status.code == 404 && action == "delete" => {}
        Err(error) => return Err(explain(error).context(format!("cannot {action} {}", describe(object)))),
    }
    Ok(())
}

fn describe<K: Object>(object: &K) -> String {
    format!("{} {}/{}", K::kind(&()), object.namespace().unwrap_or_default(), object.name_any())
}

//! Creates, patches and deletes namespaced objects. Each error names its object.

use std::fmt::Debug;

use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::{debug, info};

use super::error::concise_error;

/// The name under which the manager appears in `managedFields` and in Events.
pub const FIELD_MANAGER: &str = "ctrlmesh-manager";

/// A namespaced object that can be sent and read back.
pub trait NamespacedObject:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Serialize + DeserializeOwned + Clone + Debug
{
}

impl<K> NamespacedObject for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Serialize
        + DeserializeOwned
        + Clone
        + Debug
{
}

/// Writes objects as [`FIELD_MANAGER`], and logs each write.
#[derive(Clone)]
pub struct ObjectWriter(Client);

impl ObjectWriter {
    /// Makes a writer that sends its requests through `client`.
    pub fn new(client: Client) -> Self {
        Self(client)
    }

    /// Returns the client, for reads.
    pub fn client(&self) -> &Client {
        &self.0
    }

    /// Uses server-side apply, which sets the fields that `object` has, and leaves the others.
    pub async fn apply<K: NamespacedObject>(&self, object: &K) -> Result<()> {
        let params = PatchParams::apply(FIELD_MANAGER).force();
        log_outcome(
            "write",
            object,
            self.api(object).patch(&object.name_any(), &params, &Patch::Apply(object)).await,
        )
    }

    /// Creates `object` or, if it has a `resourceVersion`, replaces that version.
    pub async fn create_or_replace<K: NamespacedObject>(&self, object: &K) -> Result<()> {
        let (api, params) = (self.api(object), post_params());
        match object.resource_version() {
            Some(_) => log_outcome("restore", object, api.replace(&object.name_any(), &params, object).await),
            None => log_outcome("create", object, api.create(&params, object).await),
        }
    }

    /// Creates `object` or, if it has a `resourceVersion`, patches that version. Fields that `object` lacks stay.
    pub async fn create_or_patch<K: NamespacedObject>(&self, object: &K) -> Result<()> {
        if object.resource_version().is_none() {
            return self.create_or_replace(object).await;
        }
        self.patch(object, object).await
    }

    /// Sends a merge patch for `object`.
    pub async fn patch<K: NamespacedObject>(
        &self,
        object: &K,
        patch: &(impl Serialize + Debug),
    ) -> Result<()> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        log_outcome(
            "write",
            object,
            self.api(object).patch(&object.name_any(), &params, &Patch::Merge(patch)).await,
        )
    }

    /// Deletes the object with this UID, and not a later one of the same name. It is no error if it has gone.
    pub async fn delete<K: NamespacedObject>(&self, object: &K) -> Result<()> {
        self.delete_with_preconditions(object, None).await
    }

    /// Deletes `object`, unless it has changed since it was read.
    pub async fn delete_unchanged<K: NamespacedObject>(&self, object: &K) -> Result<()> {
        self.delete_with_preconditions(object, object.resource_version()).await
    }

    async fn delete_with_preconditions<K: NamespacedObject>(
        &self,
        object: &K,
        resource_version: Option<String>,
    ) -> Result<()> {
        let params =
            DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version });
        let deleted = self.api(object).delete(&object.name_any(), &params).await;
        log_outcome("delete", object, deleted)
    }

    /// Replaces the status, unless `object` has changed since it was read: slots must not be given out twice.
    pub async fn replace_status<K: NamespacedObject>(
        &self,
        object: &K,
        status: &impl Serialize,
    ) -> Result<()> {
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version()},
            {"op": "add", "path": "/status", "value": status},
        ]);
        // The reply is left untyped, since the spec in it may be one that does not parse.
        let url = format!(
            "{}/{}/status?fieldManager={FIELD_MANAGER}",
            self.api(object).resource_url(),
            object.name_any()
        );
        let request = http::Request::patch(url).header("content-type", "application/json-patch+json");
        let reply = self.0.request::<Value>(request.body(operations.to_string().into_bytes())?).await;
        reply.map_err(|error| {
            concise_error(error).context(format!("cannot write the status of {}", describe(object)))
        })?;
        debug!(object = describe(object), "status written");
        Ok(())
    }

    fn api<K: NamespacedObject>(&self, object: &K) -> Api<K> {
        Api::namespaced(self.0.clone(), &object.namespace().unwrap_or_default())
    }
}

/// Returns the parameters for a create or a replace by [`FIELD_MANAGER`].
pub fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run: false }
}

/// Logs a write that succeeded, or adds the object's name to the error.
fn log_outcome<T>(action: &str, object: &impl NamespacedObject, result: kube::Result<T>) -> Result<()> {
    match result {
        Ok(_) => info!(action, object = describe(object), "written"),
        Err(kube::Error::Api(status)) if status.code == 404 && action == "delete" => {}
        Err(error) => {
            return Err(concise_error(error).context(format!("cannot {action} {}", describe(object))));
        }
    }
    Ok(())
}

fn describe<K: NamespacedObject>(object: &K) -> String {
    format!("{} {}/{}", K::kind(&()), object.namespace().unwrap_or_default(), object.name_any())
}

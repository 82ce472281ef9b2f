//! Reads pod templates. They are left untyped, so that fields which are newer than this release survive.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ctrlmesh_api::resource::keys;
use ctrlmesh_api::root::TargetWorkload;
use ctrlmesh_control::rollout::{TemplateOrigin, stored_name};
use ctrlmesh_pod::inject::PodTemplate;
use k8s_openapi::api::apps::v1::{ControllerRevision, Deployment, ReplicaSet, StatefulSet};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use super::error::concise_error;

/// Reads the pod templates of one namespace, from workloads, ReplicaSets and ControllerRevisions.
pub struct TemplateReader<'a> {
    client: &'a Client,
    namespace: &'a str,
}

impl<'a> TemplateReader<'a> {
    /// Makes a reader for `namespace`.
    pub fn new(client: &'a Client, namespace: &'a str) -> Self {
        Self { client, namespace }
    }

    /// Reads the whole StatefulSet or Deployment that a root targets.
    pub async fn workload(&self, target: TargetWorkload<'_>) -> Result<Option<Value>> {
        match target {
            TargetWorkload::StatefulSet(name) => self.get::<StatefulSet>(name).await,
            TargetWorkload::Deployment(name) => self.get::<Deployment>(name).await,
        }
    }

    /// Reads the template from which Kubernetes made a pod.
    pub async fn origin(&self, origin: &TemplateOrigin) -> Result<Option<PodTemplate>> {
        let found = match origin {
            TemplateOrigin::ControllerRevision(name) => self.get::<ControllerRevision>(name).await,
            TemplateOrigin::ReplicaSet(name) => self.get::<ReplicaSet>(name).await,
        };
        Ok(found?.as_ref().map(PodTemplate::of))
    }

    /// Reads the template that the rollout of `root` has stored for `revision`.
    pub async fn stored(&self, root: &str, revision: &str) -> Result<Option<PodTemplate>> {
        self.origin(&TemplateOrigin::ControllerRevision(stored_name(root, revision))).await
    }

    /// Lists the revisions whose templates the rollout of `root` has stored.
    pub async fn stored_revisions(&self, root: &str) -> Result<BTreeSet<String>> {
        let api = Api::<ControllerRevision>::namespaced(self.client.clone(), self.namespace);
        let listed =
            api.list_metadata(&ListParams::default().labels(&format!("{}={root}", keys::ROLLOUT_OF))).await;
        let listed = listed.map_err(concise_error).context("cannot list ControllerRevisions")?;
        Ok(listed.iter().filter_map(|it| it.labels().get(keys::REVISION).cloned()).collect())
    }

    async fn get<K: Resource<DynamicType = ()>>(&self, name: &str) -> Result<Option<Value>> {
        let kind = ApiResource::erase::<K>(&());
        let found = Api::<DynamicObject>::namespaced_with(self.client.clone(), self.namespace, &kind)
            .get_opt(name)
            .await;
        let found =
            found.map_err(concise_error).with_context(|| format!("cannot read {} {name}", kind.kind))?;
        Ok(found.map(|object| json!(object)))
    }
}

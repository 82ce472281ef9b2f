//! Meshes a new pod, as its namespace's ShardingConfigs have it.

use anyhow::{Context, Result};
use ctrlmesh_api::admission::{self, Request};
use ctrlmesh_api::inject::Settings;
use ctrlmesh_api::policy::Observed;
use ctrlmesh_api::resource::{ShardingConfig, keys};
use ctrlmesh_api::webhook;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::core::admission::AdmissionResponse;
use kube::{Api, Client};
use serde_json::json;

use super::revision;
use crate::controller::explain;

pub struct Injector {
    pub settings: Settings,
    pub client: Client,
}

impl Injector {
    /// A pod whose revision or webhook cannot be told is refused, and its controller tries again.
    pub async fn inject(&self, request: &Request) -> AdmissionResponse {
        self.try_inject(request)
            .await
            .unwrap_or_else(|error| AdmissionResponse::from(request).deny(format!("{error:#}")))
    }

    async fn try_inject(&self, request: &Request) -> Result<AdmissionResponse> {
        let Some(pod) = admission::requesting(request) else { return Ok(AdmissionResponse::from(request)) };
        let configs = self.configs(&pod.identity.namespace).await?;
        let revision = revision::find(&self.client, &pod, &configs).await;
        let revision = revision.context("cannot give this pod its approved revision")?;
        let webhook = webhook::for_new_pod(configs.iter().filter_map(Observed::valid), &pod).cloned();
        Ok(admission::inject(request, &Settings { webhook, ..self.settings.clone() }, revision.as_ref()))
    }

    /// Those that are no root's children, as they are now: only the leader has caches.
    async fn configs(&self, namespace: &str) -> Result<Vec<Observed<ShardingConfig>>> {
        let kind = ApiResource::erase::<ShardingConfig>(&());
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &kind);
        match api.list(&ListParams::default().labels(&format!("!{}", keys::AUTO_SHARDING_ROOT))).await {
            // Pods with a policy file need no CRDs.
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
            listed => {
                let listed = listed.map_err(explain).context("cannot list ShardingConfigs")?;
                Ok(listed.iter().map(|it| Observed::read(&json!(it))).collect())
            }
        }
    }
}

//! Keeps the `ctrlmesh-sharded` MutatingWebhookConfiguration, which has a webhook for each sharded workload.
//!
//! Such a webhook injects the workload's new pods even if they do not ask for it. The decisions are in
//! [`ctrlmesh_control::unmeshed`].

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use ctrlmesh_control::admission::at_path;
use ctrlmesh_control::unmeshed::{self, CONFIGURATION};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhook, MutatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{Patch, PatchParams};
use kube::core::ObjectMeta;
use kube::{Api, Client};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tracing::info;

use crate::apiserver::{FIELD_MANAGER, concise_error, injector_client_config, webhook_configuration};

/// How long the reconciles of all namespaces share one read of the webhook configurations.
const CACHE_TTL: Duration = Duration::from_secs(5);
/// How long the apiservers get to take up a new webhook, and to store the pods that they admitted without it.
const PROPAGATION_DELAY: Duration = Duration::from_secs(2);

/// The selector of each sharded workload, by `Kind/name`. It is `None` if the workload has been deleted.
pub type WorkloadSelectors = BTreeMap<String, Option<LabelSelector>>;

/// Registers and removes the webhooks of sharded workloads.
pub struct ShardedWorkloadWebhooks {
    client: Client,
    cached: Mutex<Option<CachedWebhookConfigs>>,
}

/// What was last read of the two webhook configurations.
struct CachedWebhookConfigs {
    at: Instant,
    /// How the apiserver reaches the manager.
    injector: WebhookClientConfig,
    /// The webhooks of sharded workloads, in all namespaces.
    webhooks: Vec<MutatingWebhook>,
}

impl ShardedWorkloadWebhooks {
    /// Makes one that has yet to read the configurations.
    pub fn new(client: Client) -> Self {
        Self { client, cached: Mutex::default() }
    }

    /// Returns the namespaces that have a webhook. One that has nothing else left must still be reconciled, so
    /// that its webhook is removed.
    pub async fn namespaces(&self) -> Vec<String> {
        // The reconcile of a sharded namespace logs the same failure.
        let stored = webhook_configuration(&self.client, CONFIGURATION).await.ok();
        let stored = stored.and_then(|it| it.webhooks).unwrap_or_default();
        stored.iter().filter_map(|it| unmeshed::namespace_of(&it.name)).map(str::to_owned).collect()
    }

    /// Returns once `namespace` has a webhook in force for each of `selectors`, and no other.
    pub async fn reconcile(&self, namespace: &str, selectors: &WorkloadSelectors) -> Result<()> {
        let mut guard = self.cached.lock().await;
        let cached = match guard.take().filter(|it| it.at.elapsed() < CACHE_TTL) {
            Some(cached) => guard.insert(cached),
            None => guard.insert(self.read().await?),
        };
        let suffix = unmeshed::name_suffix(namespace);
        let stored: Vec<_> =
            cached.webhooks.iter().filter(|it| it.name.ends_with(&suffix)).cloned().collect();
        let wanted = selectors.iter().filter_map(|(workload, selector)| {
            let manager =
                at_path(cached.injector.clone(), &format!("{}{}", unmeshed::PATH, workload.to_lowercase()));
            // A workload that has been deleted may be made anew, unmeshed, while its old pods still run.
            let Some(selector) = selector else {
                let old = stored.iter().find(|it| it.name == unmeshed::webhook_name(namespace, workload))?;
                return Some(MutatingWebhook { client_config: manager, ..old.clone() });
            };
            Some(unmeshed::webhook(namespace, workload, selector.clone(), manager))
        });
        let wanted: Vec<_> = wanted.collect();

        // The other fields never change here, and the apiserver or a managed cluster adds to them.
        let selects_same_pods = |old: &MutatingWebhook, new: &MutatingWebhook| {
            (&old.name, &old.object_selector) == (&new.name, &new.object_selector)
        };
        let is_stored = |new| {
            stored.iter().any(|old| selects_same_pods(old, new) && old.client_config == new.client_config)
        };
        if wanted.len() == stored.len() && wanted.iter().all(is_stored) {
            return Ok(());
        }
        let has_new = wanted.iter().any(|new| !stored.iter().any(|old| selects_same_pods(old, new)));
        cached.webhooks = self.write(namespace, wanted).await?;
        drop(guard);
        if has_new {
            sleep(PROPAGATION_DELAY).await;
        }
        Ok(())
    }

    async fn read(&self) -> Result<CachedWebhookConfigs> {
        let injector = injector_client_config(&self.client).await?;
        let at = Instant::now();
        let webhooks = webhook_configuration(&self.client, CONFIGURATION).await?.webhooks.unwrap_or_default();
        Ok(CachedWebhookConfigs { at, injector, webhooks })
    }

    /// Replaces the webhooks of `namespace`, and returns those of all namespaces. Each namespace applies as a field
    /// manager of its own, so the others' webhooks stay.
    async fn write(&self, namespace: &str, webhooks: Vec<MutatingWebhook>) -> Result<Vec<MutatingWebhook>> {
        let count = webhooks.len();
        let metadata = ObjectMeta { name: Some(CONFIGURATION.to_owned()), ..ObjectMeta::default() };
        let own = MutatingWebhookConfiguration { metadata, webhooks: (count > 0).then_some(webhooks) };
        let params = PatchParams::apply(&format!("{FIELD_MANAGER}.{namespace}")).force();
        let api = Api::<MutatingWebhookConfiguration>::all(self.client.clone());
        let written = api.patch(CONFIGURATION, &params, &Patch::Apply(own)).await.map_err(concise_error);
        let written =
            written.with_context(|| format!("cannot write MutatingWebhookConfiguration {CONFIGURATION}"))?;
        info!(namespace, workloads = count, "the webhooks of sharded workloads have changed");
        Ok(written.webhooks.unwrap_or_default())
    }
}

//! Keeps the webhooks of one namespace's sharded workloads, and finds those workloads' unmeshed pods.
//!
//! The decisions are in [`ctrlmesh_control::unmeshed`].

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use ctrlmesh_api::resource::keys;
use ctrlmesh_control::admission::at_path;
use ctrlmesh_control::namespace::Namespace;
use ctrlmesh_control::unmeshed::{self, CONFIGURATION, UnmeshedPod};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhook, MutatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::{ObjectMeta, Selector};
use kube::{Api, Client};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tracing::info;

use super::reconcile::Reconciler;
use super::write::{MANAGER, explain};

/// The MutatingWebhookConfiguration that shows how the apiserver reaches the manager, and what it trusts.
const INJECTOR: &str = "ctrlmesh";
/// How long what has been read of the two configurations is used, by the passes over all namespaces.
const READING_LIFE: Duration = Duration::from_secs(5);
/// How long the apiservers get to take up a new webhook, and to store the pods that they admitted without it.
const UPTAKE: Duration = Duration::from_secs(2);

/// The selector of each sharded workload, by `Kind/name`. It is `None` if the workload has been deleted.
type Selectors = BTreeMap<String, Option<LabelSelector>>;

pub struct Webhooks {
    api: Api<MutatingWebhookConfiguration>,
    reading: Mutex<Option<Reading>>,
}

struct Reading {
    at: Instant,
    injector: WebhookClientConfig,
    webhooks: Vec<MutatingWebhook>,
}

impl Reconciler<'_> {
    /// Fills in `namespace.unmeshed`. If that fails, no orders may be given. A webhook that cannot be kept is only
    /// added to `results`: the shards still wait for unmeshed pods, but none of those is deleted.
    pub(super) async fn find_unmeshed(
        &self,
        namespace: &mut Namespace,
        results: &mut Vec<Result<()>>,
    ) -> Result<()> {
        let selectors = self.selectors(namespace).await?;
        let mut has_webhooks = false;
        if let Some(webhooks) = &self.webhooks {
            let kept = webhooks.keep(&namespace.name, &selectors).await;
            has_webhooks = kept.is_ok();
            results.extend((!selectors.is_empty()).then_some(kept));
        }
        let pods = Api::<Pod>::namespaced(self.writer.0.clone(), &namespace.name);
        for (workload, selector) in selectors {
            let Some(selector) = selector else { continue };
            let labels = format!("{},!{}", Selector::try_from(selector)?, keys::INJECTED);
            let listed = pods.list(&ListParams::default().labels(&labels)).await.map_err(explain);
            let listed = listed.with_context(|| format!("cannot list the pods of {workload}"))?;
            let found = listed.iter().map(|pod| UnmeshedPod::read(pod, has_webhooks));
            namespace.unmeshed.extend(found.filter(|it| it.pod.workload().as_ref() == Some(&workload)));
        }
        Ok(())
    }

    /// The namespaces that have such a webhook. One that nothing else is left in still needs a pass to remove it.
    pub async fn namespaces_with_webhooks(&self) -> Vec<String> {
        let Some(webhooks) = &self.webhooks else { return Vec::new() };
        // A pass over a sharded namespace reports the same failure.
        let stored =
            webhooks.api.get(CONFIGURATION).await.ok().and_then(|it| it.webhooks).unwrap_or_default();
        stored.iter().filter_map(|it| unmeshed::namespace_of(&it.name)).map(str::to_owned).collect()
    }

    async fn selectors(&self, namespace: &Namespace) -> Result<Selectors> {
        let (home, workloads) = (&namespace.name, namespace.board().sharded_workloads());
        let mut selectors = Selectors::new();
        for workload in workloads {
            let selector = match workload.split_once('/') {
                Some(("StatefulSet", name)) => {
                    self.get::<StatefulSet>(home, name).await?.and_then(|it| Some(it.spec?.selector))
                }
                Some(("Deployment", name)) => {
                    self.get::<Deployment>(home, name).await?.and_then(|it| Some(it.spec?.selector))
                }
                _ => continue,
            };
            selectors.insert(workload, selector);
        }
        Ok(selectors)
    }
}

impl Webhooks {
    pub fn new(client: Client) -> Self {
        Self { api: Api::all(client), reading: Mutex::default() }
    }

    /// Returns once `namespace` has a webhook in force for each of `selectors`, and no other.
    async fn keep(&self, namespace: &str, selectors: &Selectors) -> Result<()> {
        let mut cached = self.reading.lock().await;
        let reading = match cached.take().filter(|it| it.at.elapsed() < READING_LIFE) {
            Some(reading) => cached.insert(reading),
            None => cached.insert(self.read().await?),
        };
        let suffix = unmeshed::name_suffix(namespace);
        let stored: Vec<_> =
            reading.webhooks.iter().filter(|it| it.name.ends_with(&suffix)).cloned().collect();
        let wanted = selectors.iter().filter_map(|(workload, selector)| {
            let manager =
                at_path(reading.injector.clone(), &format!("{}{}", unmeshed::PATH, workload.to_lowercase()));
            // A workload that has been deleted may be made anew, unmeshed, while its old pods still run.
            let Some(selector) = selector else {
                let old = stored.iter().find(|it| it.name == unmeshed::webhook_name(namespace, workload))?;
                return Some(MutatingWebhook { client_config: manager, ..old.clone() });
            };
            Some(unmeshed::webhook(namespace, workload, selector.clone(), manager))
        });
        let wanted: Vec<_> = wanted.collect();

        // The other fields never change here, and the apiserver or a managed cluster adds to them.
        let selects = |old: &MutatingWebhook, new: &MutatingWebhook| {
            (&old.name, &old.object_selector) == (&new.name, &new.object_selector)
        };
        let is_stored =
            |new| stored.iter().any(|old| selects(old, new) && old.client_config == new.client_config);
        if wanted.len() == stored.len() && wanted.iter().all(is_stored) {
            return Ok(());
        }
        let has_new = wanted.iter().any(|new| !stored.iter().any(|old| selects(old, new)));
        reading.webhooks = self.write(namespace, wanted).await?;
        drop(cached);
        if has_new {
            sleep(UPTAKE).await;
        }
        Ok(())
    }

    async fn read(&self) -> Result<Reading> {
        let get = async |name: &str| {
            let what = || format!("cannot read MutatingWebhookConfiguration {name}, which the chart makes");
            let configuration = self.api.get(name).await.map_err(explain).with_context(what)?;
            anyhow::Ok(configuration.webhooks.unwrap_or_default())
        };
        let injector = get(INJECTOR).await?.into_iter().next().context("the injector has no webhook")?;
        Ok(Reading {
            at: Instant::now(),
            injector: injector.client_config,
            webhooks: get(CONFIGURATION).await?,
        })
    }

    /// Each namespace applies as a field manager of its own, so it replaces just its own webhooks. Returns all.
    async fn write(&self, namespace: &str, webhooks: Vec<MutatingWebhook>) -> Result<Vec<MutatingWebhook>> {
        let count = webhooks.len();
        let metadata = ObjectMeta { name: Some(CONFIGURATION.to_owned()), ..ObjectMeta::default() };
        let own = MutatingWebhookConfiguration { metadata, webhooks: (count > 0).then_some(webhooks) };
        let params = PatchParams::apply(&format!("{MANAGER}.{namespace}")).force();
        let written = self.api.patch(CONFIGURATION, &params, &Patch::Apply(own)).await.map_err(explain);
        let written =
            written.with_context(|| format!("cannot write MutatingWebhookConfiguration {CONFIGURATION}"))?;
        info!(namespace, workloads = count, "the webhooks of sharded workloads have changed");
        Ok(written.webhooks.unwrap_or_default())
    }
}

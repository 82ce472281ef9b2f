//! Reads the state of ctrlmesh's own parts, and what the cluster serves.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use ctrlmesh_inspect::doctor::WebhookHealth;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::{Api, Client};

use crate::cluster::{labelled, list, named, readable_error};

const WEBHOOKS: &str = "ctrlmesh";
const MANAGER_LEASE: &str = "ctrlmesh-manager";
const GROUPS_AT_ONCE: usize = 16;

/// The Leases, in any namespace, on which managers elect a leader.
pub async fn managers(client: &Client) -> Result<Vec<Lease>> {
    list(&Api::all(client.clone()), named(MANAGER_LEASE)).await
}

/// The health of the webhook that injects pods.
pub async fn injector(client: &Client) -> Result<WebhookHealth> {
    let found = list(&Api::<MutatingWebhookConfiguration>::all(client.clone()), named(WEBHOOKS)).await?;
    state(client, found.into_iter().flat_map(|it| it.webhooks).flatten().map(|it| it.client_config).collect())
        .await
}

/// The health of the webhook that validates resources.
pub async fn validator(client: &Client) -> Result<WebhookHealth> {
    let found = list(&Api::<ValidatingWebhookConfiguration>::all(client.clone()), named(WEBHOOKS)).await?;
    state(client, found.into_iter().flat_map(|it| it.webhooks).flatten().map(|it| it.client_config).collect())
        .await
}

async fn state(client: &Client, hooks: Vec<WebhookClientConfig>) -> Result<WebhookHealth> {
    let services = hooks.iter().flat_map(|it| &it.service).map(|it| (&it.namespace, &it.name));
    for (namespace, name) in services.collect::<BTreeSet<_>>() {
        let api = Api::<EndpointSlice>::namespaced(client.clone(), namespace);
        let slices = list(&api, labelled(&format!("kubernetes.io/service-name={name}"))).await?;
        let mut endpoints = slices.iter().flat_map(|slice| &slice.endpoints);
        // An endpoint with no `ready` condition counts as ready.
        if !endpoints.any(|it| it.conditions.as_ref().and_then(|it| it.ready) != Some(false)) {
            return Ok(WebhookHealth::NoEndpoint(format!("{namespace}/{name}")));
        }
    }
    let lacks_ca_bundle = hooks.iter().any(|it| it.ca_bundle.as_ref().is_none_or(|it| it.0.is_empty()));
    Ok(match (hooks.is_empty(), lacks_ca_bundle) {
        (true, _) => WebhookHealth::Missing,
        (false, true) => WebhookHealth::NoCaBundle,
        (false, false) => WebhookHealth::Serving,
    })
}

/// The resources of each API group, in any version. `None` for a group that does not answer.
pub async fn served(client: &Client) -> Result<BTreeMap<String, Option<BTreeSet<String>>>> {
    let names =
        |list: APIResourceList| list.resources.into_iter().map(|it| it.name).filter(|it| !it.contains('/'));
    let groups =
        client.list_api_groups().await.map_err(readable_error).context("cannot list the API groups")?;
    let resources = stream::iter(groups.groups).map(|group| async move {
        let mut all = BTreeSet::new();
        for version in &group.versions {
            match client.list_api_group_resources(&version.group_version).await {
                Ok(list) => all.extend(names(list)),
                Err(_) => return (group.name, None),
            }
        }
        (group.name, Some(all))
    });
    let mut served: BTreeMap<_, _> = resources.buffer_unordered(GROUPS_AT_ONCE).collect().await;
    served
        .insert(String::new(), client.list_core_api_resources("v1").await.ok().map(|it| names(it).collect()));
    Ok(served)
}

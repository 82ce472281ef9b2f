//! Finds the revision that a new pod must have.
//!
//! It asks the apiserver each time: only the leader has caches, and a stale answer could start a revision that
//! has just been rolled back.

use anyhow::{Context, Result};
use ctrlmesh_api::admission::{self, Request};
use ctrlmesh_api::inject::Revision;
use ctrlmesh_api::manage::MeshedPod;
use ctrlmesh_api::manage::rollout::{Origin, approved_for, depends_on_peers, governs};
use ctrlmesh_api::policy::Observed;
use ctrlmesh_api::resource::{ShardingConfig, keys};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::controller::explain;
use crate::templates::Templates;

/// `None` if no rollout governs the pod.
pub async fn find(client: &Client, request: &Request) -> Result<Option<Revision>> {
    let Some(pod) = admission::awaiting_revision(request) else { return Ok(None) };
    let (namespace, Some(origin)) = (&pod.identity.namespace, Origin::of(&pod)) else { return Ok(None) };
    let Some(root) = root(client, &pod).await? else { return Ok(None) };
    let peers = if depends_on_peers(&root, &pod) { peers(client, &pod).await? } else { Vec::new() };
    let Some(revision) = approved_for(&root, &pod, &peers) else { return Ok(None) };

    let (templates, name) = (Templates::new(client, namespace), root.name_any());
    let origin = templates.origin(&origin).await?.context("the template that it was made from has gone")?;
    let approved = match origin.revision() == revision {
        true => Some(origin.clone()),
        false => templates.stored(&name, revision).await?.filter(|it| it.revision() == revision),
    };
    let lost = || {
        format!(
            "the template of revision {revision} is lost; see `ctrlmesh rollout status {name} -n {namespace}`"
        )
    };
    Ok(Some(Revision { origin, approved: approved.with_context(lost)? }))
}

async fn root(client: &Client, pod: &MeshedPod) -> Result<Option<ShardingConfig>> {
    let kind = ApiResource::erase::<ShardingConfig>(&());
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &pod.identity.namespace, &kind);
    let roots = ListParams::default().labels(&format!("!{}", keys::AUTO_SHARDING_ROOT));
    let listed = match api.list(&roots).await {
        // Pods with a policy file need no CRDs.
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
        listed => listed.map_err(explain).context("cannot list ShardingConfigs")?,
    };
    Ok(listed.iter().map(|it| Observed::read(&json!(it))).find(|it| governs(it, pod)).map(|it| it.resource))
}

async fn peers(client: &Client, pod: &MeshedPod) -> Result<Vec<MeshedPod>> {
    let api = Api::<Pod>::namespaced(client.clone(), &pod.identity.namespace);
    let listed = api.list(&ListParams::default().labels(keys::INJECTED)).await;
    Ok(listed.map_err(explain).context("cannot list pods")?.iter().map(MeshedPod::read).collect())
}

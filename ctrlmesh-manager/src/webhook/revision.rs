//! Finds the revision that a new pod must have.
//!
//! It asks the apiserver each time: only the leader has caches, and a stale answer could start a revision that
//! has just been rolled back.

use anyhow::{Context, Result};
use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{ShardingConfig, keys};
use ctrlmesh_control::rollout::{TemplateOrigin, approved_for, depends_on_peers, governs};
use ctrlmesh_pod::inject::RevisionChange;
use ctrlmesh_policy::observed::ObservedResource;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use crate::apiserver::{TemplateReader, concise_error};

/// Returns the template that `pod` was made from and the one that it must have. Returns `None` if no rollout in
/// `configs` governs the pod, or if an earlier call of the webhook has already given it a revision.
pub async fn find(
    client: &Client,
    pod: &MeshedPod,
    configs: &[ObservedResource<ShardingConfig>],
) -> Result<Option<RevisionChange>> {
    let lacks_revision = |_: &&ObservedResource<_>| !pod.identity.labels.contains_key(keys::REVISION);
    let root = configs.iter().filter(lacks_revision).find(|it| governs(it, pod)).map(|it| &it.resource);
    let (namespace, Some(root), Some(origin)) = (&pod.identity.namespace, root, TemplateOrigin::of(pod))
    else {
        return Ok(None);
    };
    let peers = if depends_on_peers(root, pod) { peers(client, pod).await? } else { Vec::new() };
    let Some(revision) = approved_for(root, pod, &peers) else { return Ok(None) };

    let (templates, name) = (TemplateReader::new(client, namespace), root.name_any());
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
    Ok(Some(RevisionChange { origin, approved: approved.with_context(lost)? }))
}

/// Lists the meshed pods in the namespace of `pod`.
async fn peers(client: &Client, pod: &MeshedPod) -> Result<Vec<MeshedPod>> {
    let api = Api::<Pod>::namespaced(client.clone(), &pod.identity.namespace);
    let listed = api.list(&ListParams::default().labels(keys::INJECTED)).await;
    Ok(listed.map_err(concise_error).context("cannot list pods")?.iter().map(MeshedPod::read).collect())
}

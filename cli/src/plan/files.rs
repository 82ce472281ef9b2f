//! Reads a plan's files, and sorts out the objects in them that are neither the workload nor its policy.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use ctrlmesh_plan::compare::Uncertainty;
use ctrlmesh_plan::shadow::{
    OperatorSetup, ProposedManifests, cluster_path, config_copy, config_names, differs_from_cluster,
};
use ctrlmesh_wire::manifest;
use kube::Client;
use serde_json::Value;

use crate::{cluster, files};

/// How many of the objects that a plan leaves aside are named.
const MAX_NAMED: usize = 5;

/// What the other objects in the files mean for a plan.
#[derive(Default)]
pub struct OtherObjects {
    /// The ConfigMaps and Secrets that the operator's pods take.
    pub configs: Vec<Value>,
    /// The CRDs and RBAC that differ from the cluster's.
    pub uncertainties: Vec<Uncertainty>,
    /// What is left aside.
    pub notes: Vec<String>,
}

/// Every object in the files. Fails if a policy in them has an error.
pub fn read(paths: &[PathBuf]) -> Result<ProposedManifests> {
    let mut manifests = ProposedManifests::default();
    for (name, content) in files::contents(paths) {
        let content = content.map_err(|why| anyhow!("{name}: {why}"))?;
        let objects = manifest::objects(&content).map_err(|why| anyhow!("{name}: {why}"))?;
        // A pipeline whose first command has failed must not pass for "no changes".
        if objects.is_empty() {
            bail!("{name} has no objects");
        }
        let policy = ctrlmesh_policy::load(&content).map_err(|problems| anyhow!("{name}: {problems}"))?;
        if let Some(problem) = policy.validate().errors().next() {
            bail!("{name}: {problem}");
        }
        manifests.objects.extend(objects);
        manifests.policy.append(policy);
    }
    Ok(manifests)
}

/// Reads the CRDs and RBAC of `manifests` from the cluster. `changed` is the operator with `manifests` applied.
pub async fn compare_with_cluster(
    client: &Client,
    manifests: &ProposedManifests,
    changed: &OperatorSetup,
) -> Result<OtherObjects> {
    let (mut others, mut left_aside) = (OtherObjects::default(), Vec::new());
    let mounted = config_names(&changed.workload);
    for object in manifests.others(changed) {
        let metadata = &object["metadata"];
        let [kind, name] = [&object["kind"], &metadata["name"]].map(|it| it.as_str().unwrap_or_default());
        let is_beside = metadata["namespace"].as_str().is_none_or(|it| it == changed.namespace());
        // Helm makes the RBAC of a hook for that hook alone, so it is never in the cluster.
        let is_hook =
            metadata["annotations"]["helm.sh/hook"].is_string() && kind != "CustomResourceDefinition";
        if is_beside && mounted.iter().any(|it| (it.0, it.1.as_str()) == (kind, name)) {
            others.configs.push(config_copy(object));
        } else if let Some(path) = cluster_path(object, changed.namespace()).filter(|_| !is_hook) {
            let stored = cluster::get(client, &path)
                .await
                .with_context(|| format!("cannot compare {kind}/{name} with the cluster's"))?;
            let how = stored.map_or(Some("is not in the cluster"), |it| {
                differs_from_cluster(object, &it).then_some("differs from the cluster's")
            });
            let reason =
                how.map(|how| format!("{kind}/{name} in the files {how}, and the shadows ran without it"));
            others.uncertainties.extend(reason.map(Uncertainty::from));
        } else {
            left_aside.push(format!("{kind}/{name}"));
        }
    }
    if !left_aside.is_empty() {
        let more = left_aside.len().saturating_sub(MAX_NAMED);
        left_aside.truncate(MAX_NAMED);
        left_aside.extend((more > 0).then(|| format!("and {more} more")));
        others.notes.push(format!(
            "The shadows ran without the other objects in the files: {}.",
            left_aside.join(", ")
        ));
    }
    Ok(others)
}

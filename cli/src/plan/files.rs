//! Reads a plan's files, and sorts out the objects in them that are neither the workload nor its policy.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use ctrlmesh_plan::compare::{Plan, ShadowOutcome, Uncertainty, UncertaintyCause, note};
use ctrlmesh_plan::shadow::{
    OperatorSetup, ProposedManifests, cluster_path, config_copy, config_names, differs_from_cluster,
};
use ctrlmesh_wire::manifest;
use kube::Client;
use serde_json::Value;

use crate::{cluster, files};

/// What the other objects in the files mean for a plan.
#[derive(Default)]
pub struct OtherObjects {
    /// The ConfigMaps and Secrets that the operator's pods take.
    pub configs: Vec<Value>,
    /// The CRDs and RBAC that differ from the cluster's.
    differing: Vec<Uncertainty>,
    /// The ConfigMaps that differ from the cluster's, and that the pods do not take.
    differing_config_maps: Vec<Uncertainty>,
    /// All others, as `Kind/name`.
    left_aside: Vec<String>,
}

impl OtherObjects {
    /// Says in `plan` what its `shadows` ran without.
    pub fn add_to(self, plan: &mut Plan, shadows: &[ShadowOutcome]) {
        plan.uncertainties.extend(self.differing);
        let mut recordings = shadows.iter().map(|it| &it.recording);
        if recordings.any(|it| it.listed.contains_key("configmaps") || it.got.contains("configmaps")) {
            plan.uncertainties.extend(self.differing_config_maps);
        }
        plan.notes.extend(note("The shadows ran without the other objects in the files", self.left_aside));
    }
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
    let mut others = OtherObjects::default();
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
            continue;
        }
        let path = cluster_path(object, changed.namespace()).filter(|_| !is_hook);
        if path.is_none() || kind == "ConfigMap" {
            others.left_aside.push(format!("{kind}/{name}"));
        }
        let Some(path) = path else { continue };
        let stored = cluster::get(client, &path)
            .await
            .with_context(|| format!("cannot compare {kind}/{name} with the cluster's"))?;
        let how = match stored {
            None => "is not in the cluster",
            Some(stored) if differs_from_cluster(object, &stored) => "differs from the cluster's",
            Some(_) => continue,
        };
        let list =
            if kind == "ConfigMap" { &mut others.differing_config_maps } else { &mut others.differing };
        list.push(
            UncertaintyCause::NotApplied
                .because(format!("{kind}/{name} in the files {how}, and the shadows ran without it")),
        );
    }
    Ok(others)
}

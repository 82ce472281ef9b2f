//! Applies the policy that `adopt` has printed, and meshes the workload.

use anyhow::{Context, Result, anyhow, ensure};
use ctrlmesh_api::resource::{API_VERSION, keys};
use ctrlmesh_plan::shadow::OperatorSetup;
use kube::Client;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use serde_json::Value;

use crate::cluster;

const FIELD_MANAGER: &str = "ctrlmesh-adopt";

/// The policy comes first, so that no meshed pod runs without it. All is tried as a dry run before anything is changed.
pub async fn apply(
    client: &Client,
    setup: &OperatorSetup,
    policy: &str,
    workload_patch: &Value,
) -> Result<()> {
    let (namespace, name, title) = (setup.namespace(), setup.name(), setup.title());
    ensure!(
        setup.workload["spec"]["template"]["metadata"]["annotations"][keys::POLICY_CONFIG_MAP].is_null(),
        "{title} takes its policy from a ConfigMap, so nothing was applied; remove the annotation {}",
        keys::POLICY_CONFIG_MAP
    );
    let objects = ctrlmesh_wire::manifest::objects(policy.as_bytes()).map_err(|why| anyhow!(why))?;
    let collection = |api_version: &str, object: &Value| {
        let kind = object["kind"].as_str().unwrap_or_default().to_lowercase();
        Request::new(format!("/apis/{api_version}/namespaces/{namespace}/{kind}s"))
    };
    for object in &objects {
        let stored =
            cluster::get(client, &format!("{}/{name}", collection(API_VERSION, object).url_path)).await?;
        let is_own = |stored: Value| {
            stored["metadata"]["managedFields"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it["manager"] == FIELD_MANAGER)
        };
        ensure!(
            stored.is_none_or(is_own),
            "a {} called {name} exists already, so nothing was applied",
            object["kind"].as_str().unwrap_or_default()
        );
    }
    for dry_run in [true, false] {
        let params = PatchParams { dry_run, ..PatchParams::apply(FIELD_MANAGER) };
        for object in &objects {
            let request = collection(API_VERSION, object).patch(name, &params, &Patch::Apply(object))?;
            let applied = client.request::<Value>(request).await.map_err(cluster::readable_error);
            applied.with_context(|| {
                format!("cannot apply the {}", object["kind"].as_str().unwrap_or_default())
            })?;
        }
        let request =
            collection("apps/v1", &setup.workload).patch(name, &params, &Patch::Merge(workload_patch))?;
        let patched = client.request::<Value>(request).await.map_err(cluster::readable_error);
        patched.with_context(|| format!("cannot mesh {title}"))?;
    }
    Ok(())
}

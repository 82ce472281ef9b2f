//! Applies the policy that `adopt` has printed, and meshes the workload.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{API_VERSION, keys};
use ctrlmesh_plan::shadow::OperatorSetup;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::Client;
use kube::api::{Patch, PatchParams};
use kube::core::{Request, Selector};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{cluster, output};

const FIELD_MANAGER: &str = "ctrlmesh-adopt";
/// The first meshed pod may have to pull the agent's image.
const MESH_TIMEOUT: Duration = Duration::from_mins(5);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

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
        let patch = async |change: &Value| {
            let request =
                collection("apps/v1", &setup.workload).patch(name, &params, &Patch::Merge(change))?;
            let patched = client.request::<Value>(request).await.map_err(cluster::readable_error);
            patched.with_context(|| format!("cannot mesh {title}"))
        };
        // A Deployment scales its old ReplicaSet before it looks at a new template. One patch of both would start more
        // unmeshed pods, and each would work on every object unless the operator elects a leader.
        let (template, replicas) = (&workload_patch["spec"]["template"], &workload_patch["spec"]["replicas"]);
        let grows = replicas.as_u64() > setup.workload["spec"]["replicas"].as_u64();
        if !dry_run && grows && setup.workload["kind"] == "Deployment" {
            patch(&json!({"spec": {"template": template}})).await?;
            let scale = format!("kubectl scale -n {namespace} deployment/{name} --replicas={replicas}");
            output::inform(&format!("Waiting for its unmeshed pods to stop, to then do `{scale}`."));
            let stopped = timeout(MESH_TIMEOUT, until_no_pod_is_unmeshed(client, setup)).await;
            stopped.context("its unmeshed pods still run").flatten().with_context(|| {
                format!("the policy is applied, but {title} is not scaled; once it is meshed, run `{scale}`")
            })?;
        }
        patch(workload_patch).await?;
    }
    Ok(())
}

/// The manager deletes unmeshed pods only once its webhook meshes every new pod of the workload.
async fn until_no_pod_is_unmeshed(client: &Client, setup: &OperatorSetup) -> Result<()> {
    let selector = Selector::try_from(LabelSelector::deserialize(&setup.workload["spec"]["selector"])?)?;
    let unmeshed = cluster::labelled(&format!("{selector},!{}", keys::INJECTED))
        .fields("status.phase!=Failed,status.phase!=Succeeded");
    let pods = cluster::api::<Pod>(client, Some(setup.namespace()));
    let stays = |pod: MeshedPod| !pod.is_terminating && pod.workload() == Some(setup.title());
    let mut poller = cluster::Poller::new(None);
    while poller
        .read(async || cluster::list(&pods, unmeshed.clone()).await)
        .await?
        .iter()
        .map(MeshedPod::read)
        .any(stays)
    {
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

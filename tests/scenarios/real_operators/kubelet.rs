//! A stand-in for the kubelets: a workload's pod is Ready at once, and a pod that runs to an end has Succeeded.

use anyhow::ensure;
use ctrlmesh_api::resource::keys;
use ctrlmesh_tests::{Client, Result, Value, json};

use super::text;

/// Does `work` while pods are being run.
pub async fn running_pods<T>(admin: &Client, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        outcome = work => outcome,
        Err(error) = run_pods(admin) => Err(error.context("the stand-in for the kubelets has failed")),
    }
}

async fn run_pods(admin: &Client) -> Result<()> {
    let admin = admin.connect().await?;
    // Each watch starts with the pods that are pending, and ends before the client's patience does.
    let pending = format!(
        "/api/v1/pods?watch=true&timeoutSeconds=60&fieldSelector=status.phase%3DPending&labelSelector=!{}",
        keys::INJECTED
    );
    loop {
        let mut watch = admin.get(&pending).stream().await?;
        ensure!(watch.status == 200, "{:?}", watch.finish().await?);
        while let Some(event) = watch.event().await? {
            if event["type"] == "ADDED" {
                run(&admin, &event["object"]).await?;
            }
        }
    }
}

async fn run(admin: &Client, pod: &Value) -> Result<()> {
    let status = if pod["spec"]["restartPolicy"] == "Always" {
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
    } else {
        json!({"phase": "Succeeded"})
    };
    let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
    let request = admin.request("PATCH", format!("/api/v1/namespaces/{namespace}/pods/{name}/status"));
    let reply =
        request.body("application/merge-patch+json", json!({"status": status}).to_string()).send().await?;
    ensure!(reply.status == 200 || reply.status == 404, "{reply:?}");
    Ok(())
}

//! The manager's writes in a handover: the agents' Leases, the orders in them, and the deletion of pods.

use anyhow::Result;
use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::ObjectMeta;

use super::pods::{delete_pod, pod_reference};
use crate::apiserver::ObjectWriter;

/// Creates missing Leases and writes changed orders, then deletes the pods that must be replaced.
///
/// Orders are written only onto the version of the Lease that they were planned from.
pub async fn reconcile(writer: &ObjectWriter, namespace: &NamespaceSnapshot) -> Vec<Result<()>> {
    let mut results = Vec::new();
    for mut lease in namespace.leases_to_write() {
        lease.metadata.namespace = Some(namespace.name.clone());
        results.push(writer.create_or_patch(&lease).await);
    }
    for pod in namespace.pods_to_replace() {
        results.push(replace_pod(writer, pod, "its shard has changed, and its writes are fenced").await);
    }
    for pod in namespace.pods_to_mesh() {
        results.push(replace_pod(writer, pod, "its workload is being sharded, and it is not meshed").await);
    }
    results
}

/// Deletes the Leases of pods that have gone, unless an agent has renewed one since it was read.
pub async fn delete_obsolete_leases(writer: &ObjectWriter, namespace: &NamespaceSnapshot) -> Vec<Result<()>> {
    let mut results = Vec::new();
    for lease in namespace.obsolete_leases() {
        let metadata = ObjectMeta {
            namespace: Some(namespace.name.clone()),
            name: Some(lease.name.clone()),
            resource_version: Some(lease.version.clone()),
            ..ObjectMeta::default()
        };
        results.push(writer.delete_unchanged(&Lease { metadata, spec: None }).await);
    }
    results
}

/// Deletes `pod`. The Event is recorded on the pod, because the ShardingConfig may have been deleted.
async fn replace_pod(writer: &ObjectWriter, pod: &MeshedPod, why: &str) -> Result<()> {
    let note = format!("deleted for a handover: {why}");
    delete_pod(writer, &pod_reference(pod), pod, "PodReplaced", note).await
}

//! Deletes pods so that their workload replaces them, and records why in an Event.

use anyhow::Result;
use ctrlmesh_api::meshed_pod::MeshedPod;
use k8s_openapi::api::core::v1::Pod;
use kube::core::ObjectMeta;
use kube::runtime::events::EventType;

use crate::apiserver::{NamespacedObject, ObjectWriter, record_event};

/// Deletes `pod`, but not a later pod of the same name, and then records an Event on `regarding`.
pub async fn delete_pod(
    writer: &ObjectWriter,
    regarding: &impl NamespacedObject,
    pod: &MeshedPod,
    reason: &str,
    note: String,
) -> Result<()> {
    writer.delete(&pod_reference(pod)).await?;
    record_event(writer.client(), regarding, EventType::Normal, reason, note).await;
    Ok(())
}

/// Returns a Pod that has only the namespace, name and UID of `pod`.
pub fn pod_reference(pod: &MeshedPod) -> Pod {
    let metadata = ObjectMeta {
        namespace: Some(pod.identity.namespace.clone()),
        name: Some(pod.name().to_owned()),
        uid: Some(pod.uid.clone()),
        ..ObjectMeta::default()
    };
    Pod { metadata, ..Pod::default() }
}

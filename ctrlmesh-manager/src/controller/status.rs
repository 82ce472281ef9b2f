//! Writes the status of CircuitBreakers, ShardingConfigs and FaultInjections, where it has changed.
//!
//! An Event is recorded only after the status that it is about has been written. Only one write can succeed from
//! each version of a resource, so no Event is recorded twice.

use anyhow::Result;
use ctrlmesh_api::resource::{CircuitBreaker, ShardingConfig, ShardingConfigStatus};
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_control::status::{newly_opened, newly_stuck};
use ctrlmesh_policy::observed::ObservedResource;
use kube::runtime::events::EventType;

use super::pods::delete_pod;
use crate::apiserver::{ObjectWriter, record_event};

/// Writes each CircuitBreaker's status, with an Event for each breaker that has opened.
pub async fn reconcile_breakers(writer: &ObjectWriter, namespace: &NamespaceSnapshot) -> Vec<Result<()>> {
    let mut results = Vec::new();
    for observed in &namespace.breakers {
        results.push(reconcile_breaker(writer, namespace, observed).await);
    }
    results
}

/// Writes each ShardingConfig's status. Once a root's status is current, so that its slots are stored, this deletes
/// a pod whose slot is needed in another shard.
pub async fn reconcile_shards(writer: &ObjectWriter, namespace: &NamespaceSnapshot) -> Vec<Result<()>> {
    let mut results = Vec::new();
    for (config, status) in namespace.shard_statuses() {
        if config.status.as_ref() != Some(&status) {
            results.push(write_shard_status(writer, config, &status).await);
        } else if let Some(pod) = namespace.pod_to_retire(config) {
            let note = format!(
                "deleted pod {}, so that a new pod can take the slot where one is needed",
                pod.name()
            );
            results.push(delete_pod(writer, config, pod, "PodRetired", note).await);
        }
    }
    results
}

/// Writes each FaultInjection's status.
pub async fn reconcile_faults(writer: &ObjectWriter, namespace: &NamespaceSnapshot) -> Vec<Result<()>> {
    let mut results = Vec::new();
    for observed in &namespace.faults {
        let status = namespace.fault_status(observed);
        if observed.resource.status.as_ref() != Some(&status) {
            results.push(writer.replace_status(&observed.resource, &status).await);
        }
    }
    results
}

async fn reconcile_breaker(
    writer: &ObjectWriter,
    namespace: &NamespaceSnapshot,
    observed: &ObservedResource<CircuitBreaker>,
) -> Result<()> {
    let (breaker, status) = (&observed.resource, namespace.breaker_status(observed));
    if breaker.status.as_ref() == Some(&status) {
        return Ok(());
    }
    writer.replace_status(breaker, &status).await?;
    for open in newly_opened(breaker, &status.open) {
        record_event(writer.client(), breaker, EventType::Warning, "BreakerOpened", open.to_string()).await;
    }
    Ok(())
}

async fn write_shard_status(
    writer: &ObjectWriter,
    config: &ShardingConfig,
    status: &ShardingConfigStatus,
) -> Result<()> {
    writer.replace_status(config, status).await?;
    for condition in newly_stuck(config, status) {
        let note = condition.message.clone();
        record_event(writer.client(), config, EventType::Warning, &condition.reason, note).await;
    }
    Ok(())
}

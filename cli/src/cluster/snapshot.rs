//! Reads the same snapshots of namespaces that the manager decides from.

use std::collections::BTreeMap;

use anyhow::Result;
use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::keys;
use ctrlmesh_control::snapshot::NamespaceSnapshot;
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_policy::observed::{ObservedResource, PolicyResource};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::listing::{api, labelled, list};
use super::status_code;

/// The snapshot of `namespace`, or else of each namespace that has a meshed pod or a ctrlmesh resource. Their
/// `workloads` are left empty.
pub async fn snapshots(client: &Client, namespace: Option<&str>) -> Result<Vec<NamespaceSnapshot>> {
    let (pods, leases) = (api::<Pod>(client, namespace), api::<Lease>(client, namespace));
    let (pods, leases, shards, breakers, faults) = tokio::try_join!(
        list(&pods, labelled(keys::INJECTED)),
        list(&leases, labelled(keys::POD_UID)),
        resources(client, namespace),
        resources(client, namespace),
        resources(client, namespace),
    )?;
    let mut found = SnapshotsByNamespace { now: Timestamp::now(), by_name: BTreeMap::new() };
    if let Some(name) = namespace {
        found.entry(Some(name.to_owned()));
    }
    pods.iter().for_each(|it| found.entry(it.namespace()).pods.push(MeshedPod::read(it)));
    for lease in leases {
        found
            .entry(lease.namespace())
            .leases
            .extend(AgentLease::read(&lease).map(|it| (it.pod_uid.clone(), it)));
    }
    shards.into_iter().for_each(|(home, it)| found.entry(home).shards.push(it));
    breakers.into_iter().for_each(|(home, it)| found.entry(home).breakers.push(it));
    faults.into_iter().for_each(|(home, it)| found.entry(home).faults.push(it));
    found.by_name.values_mut().for_each(|snapshot| drop(snapshot.migrate_roots()));
    Ok(found.by_name.into_values().collect())
}

/// Sorts listed objects into the snapshots of their namespaces.
struct SnapshotsByNamespace {
    now: Timestamp,
    by_name: BTreeMap<String, NamespaceSnapshot>,
}

impl SnapshotsByNamespace {
    fn entry(&mut self, name: Option<String>) -> &mut NamespaceSnapshot {
        let new = |name: &String| NamespaceSnapshot {
            name: name.clone(),
            now: self.now,
            ..NamespaceSnapshot::default()
        };
        self.by_name.entry(name.unwrap_or_default()).or_insert_with_key(new)
    }
}

/// Lists one kind of ctrlmesh resource, each with its namespace. The list is untyped, since one resource that does
/// not parse would fail a typed list.
async fn resources<R: PolicyResource>(
    client: &Client,
    namespace: Option<&str>,
) -> Result<Vec<(Option<String>, ObservedResource<R>)>> {
    let kind = ApiResource::erase::<R>(&());
    let api: Api<DynamicObject> = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind),
        None => Api::all_with(client.clone(), &kind),
    };
    match list(&api, ListParams::default()).await {
        // If the CRD is missing there are no resources. `doctor` reports the missing CRD.
        Err(error) if status_code(&error) == Some(404) => Ok(Vec::new()),
        listed => Ok(listed?.iter().map(|it| (it.namespace(), ObservedResource::read(&json!(it)))).collect()),
    }
}

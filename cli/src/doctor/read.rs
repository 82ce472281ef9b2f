//! Reads everything that `ctrlmesh doctor` examines.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ctrlmesh_control::snapshot::{NamespaceSnapshot, WorkloadSummary};
use ctrlmesh_handover::report::RequestedLock;
use ctrlmesh_inspect::doctor::{ClusterSnapshot, ExaminedNamespace, InstallationHealth, WorkloadTemplate};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};

use super::installation;
use crate::cluster::{self, api, list, readable_error};

/// The checks that were skipped for lack of permission, each with the reason. They are not errors, so that someone
/// who may see only their own namespace still gets an answer.
#[derive(Default)]
struct SkippedChecks(Vec<String>);

impl SkippedChecks {
    fn unless_forbidden<T>(&mut self, what: &str, read: Result<T>) -> Result<Option<T>> {
        match read {
            Err(error) if cluster::status_code(&error) == Some(403) => {
                let why = format!("did not check {what}: {}", error.root_cause());
                self.0.extend((!self.0.contains(&why)).then_some(why));
                Ok(None)
            }
            read => read.map(Some),
        }
    }
}

/// Reads the installation, and `namespace` or else every namespace.
pub async fn snapshot(client: &Client, namespace: Option<&str>) -> Result<ClusterSnapshot> {
    let mut skipped = SkippedChecks::default();
    let served = installation::served(client).await?;
    let installation = InstallationHealth {
        managers: skipped.unless_forbidden("the manager", installation::managers(client).await)?,
        now: Timestamp::now(),
        injector: skipped.unless_forbidden("the injector", installation::injector(client).await)?,
        validator: skipped.unless_forbidden("the validator", installation::validator(client).await)?,
    };
    let mut others = Vec::new();
    if namespace.is_some() {
        others = skipped
            .unless_forbidden("other namespaces", cluster::snapshots(client, None).await)?
            .unwrap_or_default();
        others.retain(|it| Some(it.name.as_str()) != namespace);
    }
    let mut namespaces = namespaces(client, namespace, &mut skipped).await?;
    for examined in &mut namespaces {
        let locks = forbidden_locks(client, &examined.snapshot).await;
        examined.forbidden_locks =
            skipped.unless_forbidden("access to the leader locks", locks)?.unwrap_or_default();
    }
    Ok(ClusterSnapshot { installation, served, namespaces, others, skipped: skipped.0 })
}

async fn namespaces(
    client: &Client,
    namespace: Option<&str>,
    skipped: &mut SkippedChecks,
) -> Result<Vec<ExaminedNamespace>> {
    let snapshots = cluster::snapshots(client, namespace).await?;
    let mut namespaces: BTreeMap<_, _> = snapshots
        .into_iter()
        .map(|snapshot| {
            (snapshot.name.clone(), ExaminedNamespace { snapshot, ..ExaminedNamespace::default() })
        })
        .collect();
    for pod in list(&api::<Pod>(client, namespace), ListParams::default()).await? {
        namespaces.entry(pod.namespace().unwrap_or_default()).or_default().pods.push(pod);
    }
    for (template, replicas) in workloads(client, namespace).await? {
        let examined = namespaces.entry(template.metadata.namespace.clone().unwrap_or_default()).or_default();
        for root in examined.snapshot.shards.iter().map(|it| &it.resource) {
            if root.spec.root.as_ref().is_some_and(|it| it.target().to_string() == template.workload) {
                let replicas = replicas.unwrap_or(1).unsigned_abs();
                examined
                    .snapshot
                    .workloads
                    .insert(root.name_any(), WorkloadSummary { replicas, ..WorkloadSummary::default() });
            }
        }
        examined.templates.push(template);
    }
    let wanted = namespace.map(cluster::named).unwrap_or_default();
    let objects = list(&Api::<core::Namespace>::all(client.clone()), wanted).await;
    let objects = skipped.unless_forbidden("the namespace's labels", objects)?.unwrap_or_default();
    for (name, examined) in &mut namespaces {
        examined.snapshot.name.clone_from(name);
        examined.labels =
            objects.iter().find(|it| it.metadata.name.as_ref() == Some(name)).map(|it| it.labels().clone());
    }
    Ok(namespaces.into_values().collect())
}

/// The Deployments, StatefulSets and DaemonSets, each with its number of replicas.
async fn workloads(client: &Client, namespace: Option<&str>) -> Result<Vec<(WorkloadTemplate, Option<i32>)>> {
    let mut found = Vec::new();
    for it in list(&api::<Deployment>(client, namespace), ListParams::default()).await? {
        found.extend(it.spec.map(|spec| ("Deployment", it.metadata, spec.template, spec.replicas)));
    }
    for it in list(&api::<StatefulSet>(client, namespace), ListParams::default()).await? {
        found.extend(it.spec.map(|spec| ("StatefulSet", it.metadata, spec.template, spec.replicas)));
    }
    for it in list(&api::<DaemonSet>(client, namespace), ListParams::default()).await? {
        found.extend(it.spec.map(|spec| ("DaemonSet", it.metadata, spec.template, None)));
    }
    let templates = found.into_iter().map(|(kind, metadata, pod, replicas)| {
        let workload = format!("{kind}/{}", metadata.name.as_deref().unwrap_or_default());
        (WorkloadTemplate { workload, metadata, pod }, replicas)
    });
    Ok(templates.collect())
}

/// The renamed locks that operators have asked for and that their ServiceAccounts may not update.
async fn forbidden_locks(
    client: &Client,
    snapshot: &NamespaceSnapshot,
) -> Result<Vec<(String, RequestedLock)>> {
    let asked: Vec<_> = snapshot.leases.values().flat_map(|it| &it.report).flat_map(|it| &it.locks).collect();
    let mut forbidden = Vec::new();
    for account in snapshot.accounts() {
        for lock in account.locks.iter().filter(|it| asked.contains(it)) {
            let review =
                account.review(&RequestedLock { name: lock.renamed.clone(), ..lock.clone() }, "update");
            let answer = Api::all(client.clone()).create(&PostParams::default(), &review).await;
            let answer = answer.map_err(readable_error).context("cannot ask what a ServiceAccount may do")?;
            if !answer.status.is_some_and(|it| it.allowed) {
                forbidden.push((account.name.clone(), lock.clone()));
            }
        }
    }
    Ok(forbidden)
}

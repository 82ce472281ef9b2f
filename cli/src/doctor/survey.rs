//! Reads everything that `ctrlmesh doctor` examines.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ctrlmesh_control::namespace::{Namespace, Workload};
use ctrlmesh_handover::report::LockUse;
use ctrlmesh_inspect::doctor::{Installation, Site, Survey, Template};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};

use super::installation;
use crate::cluster::{self, api, list, plain};

/// The checks that were skipped for lack of permission, each with the reason. They are not errors, so that someone
/// who may see only their own namespace still gets an answer.
#[derive(Default)]
struct Unread(Vec<String>);

impl Unread {
    fn unless_forbidden<T>(&mut self, what: &str, read: Result<T>) -> Result<Option<T>> {
        match read {
            Err(error) if cluster::code(&error) == Some(403) => {
                let why = format!("did not check {what}: {}", error.root_cause());
                self.0.extend((!self.0.contains(&why)).then_some(why));
                Ok(None)
            }
            read => read.map(Some),
        }
    }
}

/// Reads the installation, and `namespace` or else every namespace.
pub async fn take(client: &Client, namespace: Option<&str>) -> Result<Survey> {
    let mut unread = Unread::default();
    let served = installation::served(client).await?;
    let installation = Installation {
        managers: unread.unless_forbidden("the manager", installation::managers(client).await)?,
        now: Timestamp::now(),
        injector: unread.unless_forbidden("the injector", installation::injector(client).await)?,
        validator: unread.unless_forbidden("the validator", installation::validator(client).await)?,
    };
    let mut others = Vec::new();
    if namespace.is_some() {
        others = unread
            .unless_forbidden("other namespaces", cluster::meshes(client, None).await)?
            .unwrap_or_default();
        others.retain(|it| Some(it.name.as_str()) != namespace);
    }
    let mut sites = sites(client, namespace, &mut unread).await?;
    for site in &mut sites {
        let locks = forbidden_locks(client, &site.mesh).await;
        site.forbidden_locks =
            unread.unless_forbidden("access to the leader locks", locks)?.unwrap_or_default();
    }
    Ok(Survey { installation, served, sites, others, unread: unread.0 })
}

async fn sites(client: &Client, namespace: Option<&str>, unread: &mut Unread) -> Result<Vec<Site>> {
    let meshes = cluster::meshes(client, namespace).await?;
    let mut sites: BTreeMap<_, _> =
        meshes.into_iter().map(|mesh| (mesh.name.clone(), Site { mesh, ..Site::default() })).collect();
    for pod in list(&api::<Pod>(client, namespace), ListParams::default()).await? {
        sites.entry(pod.namespace().unwrap_or_default()).or_default().pods.push(pod);
    }
    for (template, replicas) in workloads(client, namespace).await? {
        let site = sites.entry(template.metadata.namespace.clone().unwrap_or_default()).or_default();
        for root in site.mesh.shards.iter().map(|it| &it.resource) {
            if root.spec.root.as_ref().is_some_and(|it| it.target().to_string() == template.workload) {
                let replicas = replicas.unwrap_or(1).unsigned_abs();
                site.mesh.workloads.insert(root.name_any(), Workload { replicas, ..Workload::default() });
            }
        }
        site.templates.push(template);
    }
    let wanted = namespace.map(cluster::named).unwrap_or_default();
    let namespaces = list(&Api::<core::Namespace>::all(client.clone()), wanted).await;
    let namespaces = unread.unless_forbidden("the namespace's labels", namespaces)?.unwrap_or_default();
    for (name, site) in &mut sites {
        site.mesh.name.clone_from(name);
        site.labels = namespaces
            .iter()
            .find(|it| it.metadata.name.as_ref() == Some(name))
            .map(|it| it.labels().clone());
    }
    Ok(sites.into_values().collect())
}

/// The Deployments, StatefulSets and DaemonSets, each with its number of replicas.
async fn workloads(client: &Client, namespace: Option<&str>) -> Result<Vec<(Template, Option<i32>)>> {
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
        (Template { workload, metadata, pod }, replicas)
    });
    Ok(templates.collect())
}

/// The renamed locks that operators have asked for and that their ServiceAccounts may not update.
async fn forbidden_locks(client: &Client, mesh: &Namespace) -> Result<Vec<(String, LockUse)>> {
    let asked: Vec<_> = mesh.leases.values().flat_map(|it| &it.report).flat_map(|it| &it.locks).collect();
    let mut forbidden = Vec::new();
    for account in mesh.accounts() {
        for lock in account.locks.iter().filter(|it| asked.contains(it)) {
            let review = account.review(&LockUse { name: lock.renamed.clone(), ..lock.clone() }, "update");
            let answer = Api::all(client.clone()).create(&PostParams::default(), &review).await;
            let answer = answer.map_err(plain).context("cannot ask what a ServiceAccount may do")?;
            if !answer.status.is_some_and(|it| it.allowed) {
                forbidden.push((account.name.clone(), lock.clone()));
            }
        }
    }
    Ok(forbidden)
}

//! One pass over one namespace. A step that fails does not hold up those that do not depend on it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{CircuitBreaker, ShardingConfig, ShardingConfigStatus};
use ctrlmesh_api::root::{self, Target};
use ctrlmesh_control::namespace::{Namespace, Workload};
use ctrlmesh_control::status::{newly_opened, newly_stuck};
use ctrlmesh_policy::observed::Observed;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::core::ObjectMeta;
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tracing::warn;

use super::Prometheus;
use super::grants::Grants;
use super::unmeshed::Webhooks;
use super::world::World;
use super::write::{MANAGER, Object, Writer, explain};

const REVISION: &str = "deployment.kubernetes.io/revision";
/// The apiserver rejects an Event whose note has more bytes.
const LONGEST_NOTE: usize = 1024;

pub struct Reconciler<'a> {
    world: &'a World,
    pub(super) writer: Writer,
    pub(super) prometheus: Prometheus,
    /// `None` if the manager serves no webhooks.
    pub(super) webhooks: Option<Webhooks>,
    grants: Grants,
}

impl<'a> Reconciler<'a> {
    pub fn new(client: Client, world: &'a World, prometheus: Prometheus, serves_webhooks: bool) -> Self {
        let webhooks = serves_webhooks.then(|| Webhooks::new(client.clone()));
        Self { world, prometheus, webhooks, writer: Writer(client), grants: Grants::default() }
    }

    /// Returns what went wrong.
    pub async fn reconcile(&self, name: &str) -> Vec<anyhow::Error> {
        let mut namespace = self.world.namespace(name);
        let mut results = Vec::new();
        for root in namespace.migrate_roots() {
            results.push(self.store_resource_selector(&root).await);
        }
        for observed in &namespace.breakers {
            results.push(self.breaker(&namespace, observed).await);
        }
        if results.iter().all(Result::is_ok) {
            for lease in namespace.spent_leases() {
                let metadata =
                    ObjectMeta { resource_version: Some(lease.version.clone()), ..named(name, &lease.name) };
                results.push(self.writer.delete_unchanged(&Lease { metadata, spec: None }).await);
            }
        }
        match self.find_unmeshed(&mut namespace, &mut results).await {
            Ok(()) => results.extend(self.hand_over(&namespace).await),
            Err(error) => results.push(Err(error)),
        }
        results.extend(self.grants.reconcile(&self.writer, self.world, &namespace).await);

        let children = namespace.child_changes();
        for child in &children.remove {
            results.push(self.writer.delete(child).await);
        }
        for child in &children.write {
            results.push(self.writer.put(child).await);
        }
        results.extend(self.rollouts(&mut namespace).await);
        match self.read_workloads(&mut namespace).await {
            Ok(()) => results.extend(self.shard_statuses(&namespace).await),
            Err(error) => results.push(Err(error)),
        }
        for observed in &namespace.faults {
            let status = namespace.fault_status(observed);
            if observed.resource.status.as_ref() != Some(&status) {
                results.push(self.writer.status(&observed.resource, &status).await);
            }
        }
        results.into_iter().filter_map(Result::err).collect()
    }

    /// It is a patch of that one field, so that the rest of the root stays as its owner spelled it.
    async fn store_resource_selector(&self, root: &ShardingConfig) -> Result<()> {
        let patch = json!({
            "metadata": {"resourceVersion": root.resource_version()},
            "spec": {"root": {"resourceSelector": root::migration::every_resource()}},
        });
        self.writer.patch(root, &patch).await?;
        let note = "spec.root.resourceSelector is required now. It has been set to every resource (*), which is \
            what this root divided already; add it to the root's manifest";
        self.announce(root, EventType::Warning, "RootMigrated", note.to_owned()).await;
        Ok(())
    }

    async fn breaker(&self, namespace: &Namespace, observed: &Observed<CircuitBreaker>) -> Result<()> {
        let (breaker, status) = (&observed.resource, namespace.breaker_status(observed));
        if breaker.status.as_ref() == Some(&status) {
            return Ok(());
        }
        // Only one write can succeed from this version, so each opening gets one Event.
        self.writer.status(breaker, &status).await?;
        for open in newly_opened(breaker, &status.open) {
            self.announce(breaker, EventType::Warning, "BreakerOpened", open.to_string()).await;
        }
        Ok(())
    }

    async fn shard_statuses(&self, namespace: &Namespace) -> Vec<Result<()>> {
        let mut results = Vec::new();
        for (config, status) in namespace.shard_statuses() {
            if config.status.as_ref() != Some(&status) {
                results.push(self.shard_status(config, &status).await);
            } else if let Some(pod) = namespace.pod_to_retire(config) {
                results.push(self.retire(config, pod).await);
            }
        }
        results
    }

    async fn shard_status(&self, config: &ShardingConfig, status: &ShardingConfigStatus) -> Result<()> {
        // Only one write can succeed from this version, so each new problem gets one Event.
        self.writer.status(config, status).await?;
        for condition in newly_stuck(config, status) {
            self.announce(config, EventType::Warning, &condition.reason, condition.message.clone()).await;
        }
        Ok(())
    }

    async fn hand_over(&self, namespace: &Namespace) -> Vec<Result<()>> {
        let mut results = Vec::new();
        for mut lease in namespace.leases_to_write() {
            lease.metadata.namespace = Some(namespace.name.clone());
            results.push(self.writer.merge(&lease).await);
        }
        for pod in namespace.pods_to_replace() {
            results.push(self.replace(pod, "its shard has changed, and its writes are fenced").await);
        }
        for pod in namespace.pods_to_mesh() {
            results.push(self.replace(pod, "its workload is being sharded, and it is not meshed").await);
        }
        results
    }

    /// The Event is the pod's, since the ShardingConfig may be what has gone.
    async fn replace(&self, pod: &MeshedPod, why: &str) -> Result<()> {
        let note = format!("deleted for a handover: {why}");
        self.delete_pod(&object_of(pod), pod, "PodReplaced", note).await
    }

    async fn retire(&self, root: &ShardingConfig, pod: &MeshedPod) -> Result<()> {
        let note =
            format!("deleted pod {}, so that a new pod can take the slot where one is needed", pod.name());
        self.delete_pod(root, pod, "PodRetired", note).await
    }

    pub(super) async fn delete_pod(
        &self,
        about: &impl Object,
        pod: &MeshedPod,
        reason: &str,
        note: String,
    ) -> Result<()> {
        self.writer.delete(&object_of(pod)).await?;
        self.announce(about, EventType::Normal, reason, note).await;
        Ok(())
    }

    pub(super) async fn announce(
        &self,
        about: &impl Object,
        type_: EventType,
        reason: &str,
        mut note: String,
    ) {
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
        let event = Event {
            type_,
            reason: reason.to_owned(),
            note: Some(note),
            action: "Reconcile".to_owned(),
            secondary: None,
        };
        // A recorder that lived on would count this as a repeat of the last Event, and drop its note.
        let recorder = Recorder::new(self.writer.0.clone(), MANAGER.into());
        if let Err(error) = recorder.publish(&event, &about.object_ref(&())).await {
            warn!(error = %explain(error), reason, note = event.note, "cannot record an Event");
        }
    }

    /// Workloads carry no label of ours, so to watch them would be to watch all of the cluster's.
    async fn read_workloads(&self, namespace: &mut Namespace) -> Result<()> {
        for config in namespace.shards.iter().filter_map(Observed::valid) {
            let Some(target) = root::active_root(config).map(|root| root.target()) else { continue };
            let home = &namespace.name;
            let replicas = match target {
                Target::StatefulSet(name) => {
                    self.get::<StatefulSet>(home, name).await?.map(|it| it.spec?.replicas)
                }
                Target::Deployment(name) => {
                    self.get::<Deployment>(home, name).await?.map(|it| it.spec?.replicas)
                }
            };
            let Some(replicas) = replicas else { continue };
            let mut workload =
                Workload { replicas: replicas.unwrap_or(1).unsigned_abs(), ..Workload::default() };
            let sets: BTreeSet<_> = namespace.targeted(config).filter_map(MeshedPod::replica_set).collect();
            // Revisions matter only to tell pods of several apart.
            for &name in sets.iter().filter(|_| sets.len() > 1) {
                let set = self.get::<ReplicaSet>(home, name).await?;
                let revision = set.and_then(|set| set.annotations().get(REVISION)?.parse().ok());
                workload.revisions.extend(revision.map(|revision| (name.to_owned(), revision)));
            }
            namespace.workloads.insert(config.name_any(), workload);
        }
        Ok(())
    }

    pub(super) async fn get<K: Object>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        let found = Api::<K>::namespaced(self.writer.0.clone(), namespace).get_opt(name).await;
        found.map_err(explain).with_context(|| format!("cannot read {} {name}", K::kind(&())))
    }
}

fn object_of(pod: &MeshedPod) -> Pod {
    let metadata = ObjectMeta { uid: Some(pod.uid.clone()), ..named(&pod.identity.namespace, pod.name()) };
    Pod { metadata, ..Pod::default() }
}

fn named(namespace: &str, name: &str) -> ObjectMeta {
    ObjectMeta { namespace: Some(namespace.to_owned()), name: Some(name.to_owned()), ..ObjectMeta::default() }
}

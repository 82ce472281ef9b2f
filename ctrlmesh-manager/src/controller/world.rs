//! What the manager watches: the three resources, meshed pods, and what it has made itself.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::{CircuitBreaker, FaultInjection, ShardingConfig, keys};
use ctrlmesh_control::label::Labelling;
use ctrlmesh_control::namespace::{MANAGED_BY, Namespace};
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::report::Report;
use ctrlmesh_policy::observed::{Kind, Observed};
use ctrlmesh_wire::group_resource::GroupResource;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::cache::{Cache, Source};
use super::queue::Queue;

#[derive(Default)]
pub struct World {
    pods: Cache<MeshedPod>,
    leases: Cache<AgentLease>,
    shards: Cache<Observed<ShardingConfig>>,
    breakers: Cache<Observed<CircuitBreaker>>,
    faults: Cache<Observed<FaultInjection>>,
    labelling: RefCell<Labelling>,
    pub roles: Cache<Role>,
    pub bindings: Cache<RoleBinding>,
}

impl World {
    pub async fn follow(&self, client: &Client, queue: &Queue) -> Infallible {
        let pods = Source::<Pod, _> {
            api: Api::all(client.clone()),
            label_selector: keys::INJECTED.to_owned(),
            digest: |pod| Some((pod.namespace()?, MeshedPod::read(pod))),
            matters: PartialEq::ne,
        };
        let leases = Source::<Lease, _> {
            api: Api::all(client.clone()),
            label_selector: keys::POD_UID.to_owned(),
            digest: |lease| Some((lease.namespace()?, AgentLease::read(lease)?)),
            matters: |old, new| {
                let [was, is] = [old, new].map(|it| it.report.as_ref().map(Report::without_tally));
                (was, &old.orders) != (is, &new.orders)
            },
        };
        tokio::select! {
            never = self.pods.follow(pods, queue) => never,
            never = self.leases.follow(leases, queue) => never,
            never = self.shards.follow(policies(client), queue) => never,
            never = self.breakers.follow(policies(client), queue) => never,
            never = self.faults.follow(policies(client), queue) => never,
            never = self.roles.follow(grants(client), queue) => never,
            never = self.bindings.follow(grants(client), queue) => never,
        }
    }

    /// Until then, what is merely not listed yet would look deleted.
    pub async fn listed(&self) {
        self.pods.listed().await;
        self.leases.listed().await;
        self.shards.listed().await;
        self.breakers.listed().await;
        self.faults.listed().await;
        self.roles.listed().await;
        self.bindings.listed().await;
    }

    /// Those in which the passing of time can change something.
    pub fn namespaces(&self) -> BTreeSet<String> {
        [self.leases.namespaces(), self.shards.namespaces(), self.breakers.namespaces()]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Whether a ShardingConfig asks for labels on `resource`. One with a slip in it counts, so that none are removed.
    pub fn wants_labels(&self, resource: &GroupResource) -> bool {
        self.shards
            .namespaces()
            .iter()
            .flat_map(|it| self.shards.of(it))
            .any(|it| it.resource.spec.labels(resource))
    }

    pub fn set_labelling(&self, labelling: Labelling, queue: &Queue) {
        if self.labelling.replace(labelling) != *self.labelling.borrow() {
            self.shards.namespaces().into_iter().for_each(|namespace| queue.push(namespace));
        }
    }

    /// All but its workloads and their unmeshed pods, which are not watched.
    pub fn namespace(&self, name: &str) -> Namespace {
        Namespace {
            name: name.to_owned(),
            now: Timestamp::now(),
            pods: self.pods.of(name),
            unmeshed: Vec::new(),
            leases: self.leases.of(name).into_iter().map(|lease| (lease.pod_uid.clone(), lease)).collect(),
            shards: self.shards.of(name),
            breakers: self.breakers.of(name),
            faults: self.faults.of(name),
            labelling: Some(self.labelling.borrow().clone()),
            workloads: Default::default(),
        }
    }
}

/// Untyped, because one object that does not parse would fail a typed list for all namespaces.
fn policies<R: Kind>(client: &Client) -> Source<DynamicObject, Observed<R>> {
    Source {
        api: Api::all_with(client.clone(), &ApiResource::erase::<R>(&())),
        label_selector: String::new(),
        digest: |object| Some((object.namespace()?, Observed::read(&json!(object)))),
        matters: PartialEq::ne,
    }
}

fn grants<K: Resource<DynamicType = ()> + Clone + PartialEq>(client: &Client) -> Source<K, K> {
    Source {
        api: Api::all(client.clone()),
        label_selector: format!("{}={},{}", MANAGED_BY.0, MANAGED_BY.1, keys::GRANTED_TO),
        digest: |grant| Some((grant.labels().get(keys::GRANTED_TO)?.clone(), grant.clone())),
        matters: PartialEq::ne,
    }
}

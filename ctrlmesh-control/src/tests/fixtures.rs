//! Pods and shards for the tests of handovers, and a manager and agents that act on a snapshot.

use ctrlmesh_api::meshed_pod::MeshedPod;
use ctrlmesh_api::resource::HandoverStep;
use ctrlmesh_handover::lease::AgentLease;
use ctrlmesh_handover::orders::{HandoverProgress, Orders};
use ctrlmesh_handover::report::AgentReport;

use super::*;
use crate::conditions;

/// A pod of the StatefulSet `db`.
pub(super) fn replica(ordinal: u32, life: u32) -> MeshedPod {
    let name = format!("db-{ordinal}");
    MeshedPod {
        uid: format!("{name}.{life}"),
        identity: PodIdentity {
            labels: [(keys::POD_NAME.to_owned(), name.clone())].into(),
            name,
            namespace: "ns".into(),
        },
        owner: Some(("StatefulSet".into(), "db".into())),
        ..MeshedPod::default()
    }
}

pub(super) fn root(shards: u32, each: u32) -> Value {
    let auto = json!({"shardingSize": shards, "everyShardReplicas": each});
    let root = json!({"prefix": "db", "targetStatefulSet": "db", "auto": auto, "resourceSelector": every_resource()});
    json!({"controller": {"leaderElectionName": "lock"}, "root": root})
}

pub(super) fn live(mut spec: Value) -> Value {
    spec["handover"] = json!("Live");
    spec
}

/// A shard that is written by hand for one pod.
pub(super) fn by_hand(pod: &str, key: &str, values: &[&str]) -> Value {
    let limit = json!({"selector": {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}});
    json!({"selector": {"matchLabels": {keys::POD_NAME: pod}}, "limits": [limit]})
}

impl NamespaceSnapshot {
    /// A namespace in which `pods` have taken up `shards` and may write.
    pub(super) fn running(pods: &[MeshedPod], shards: &[(&str, Value)]) -> Self {
        let mut namespace = Self::of(pods);
        namespace.edit(shards);
        namespace.settle(&[]);
        assert!(namespace.pods.iter().all(|pod| namespace.may_write(&pod.uid)), "{:#?}", namespace.leases);
        namespace
    }

    pub(super) fn edit(&mut self, shards: &[(&str, Value)]) {
        self.shards = shards.iter().map(|(name, spec)| observed(name, spec.clone())).collect();
    }

    /// Lets the manager, and every agent but the `silent` ones, act until nothing changes. No pod is deleted.
    pub(super) fn settle(&mut self, silent: &[&str]) {
        for _ in 0..8 {
            for (config, status) in self.clone().shard_statuses() {
                let stored = self.shards.iter_mut().find(|it| it.resource.metadata == config.metadata);
                stored.unwrap().resource.status = Some(status);
            }
            for mut lease in self.leases_to_write() {
                lease.metadata.creation_timestamp = Some(conditions::whole_seconds(self.now));
                let written = AgentLease::read(&lease).unwrap();
                self.leases.entry(written.pod_uid.clone()).or_insert(written.clone()).orders =
                    written.orders.clone();
            }
            for lease in self.leases.values_mut().filter(|it| !silent.contains(&it.pod_uid.as_str())) {
                let (orders, report) = (lease.orders.clone().unwrap(), lease.report.get_or_insert_default());
                let held = report.handover.held.take().filter(|_| !orders.switch).or(orders.grant);
                report.shard = held.as_ref().and_then(|it| it.name().map(str::to_owned));
                report.not_ready = held.is_none().then(String::new);
                report.handover = HandoverProgress {
                    serial: orders.serial,
                    held,
                    drained: true,
                    ..HandoverProgress::default()
                };
                lease.renewed = self.now;
            }
        }
    }

    pub(super) fn orders_of(&self, uid: &str) -> Orders {
        self.leases[uid].orders.clone().unwrap()
    }

    pub(super) fn may_write(&self, uid: &str) -> bool {
        self.orders_of(uid).grant.is_some() && self.orders_of(uid).fence.is_open()
    }

    /// The UIDs of the pods that the manager would delete now.
    pub(super) fn to_delete(&self) -> Vec<&str> {
        self.pods_to_replace().into_iter().map(|pod| pod.uid.as_str()).collect()
    }

    pub(super) fn waits_for(&self) -> Vec<(String, HandoverStep)> {
        self.shard_statuses().remove(0).1.waiting_for.into_iter().map(|it| (it.pod_name, it.step)).collect()
    }

    pub(super) fn end(&mut self, uid: &str) {
        self.pods.retain(|pod| pod.uid != uid);
        self.leases.remove(uid);
    }

    pub(super) fn report_of(&mut self, uid: &str) -> &mut AgentReport {
        self.leases.get_mut(uid).unwrap().report.as_mut().unwrap()
    }
}

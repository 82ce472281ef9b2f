//! The summary of a meshed pod that the manager keeps in place of the whole object.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::pod::PodIdentity;
use crate::resource::keys;

/// A pod that has an agent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MeshedPod {
    /// The pod's name, namespace and labels.
    pub identity: PodIdentity,
    /// The pod's UID.
    pub uid: String,
    /// The name of the pod's ServiceAccount.
    pub service_account: String,
    /// The pod's IP address.
    pub ip: Option<String>,
    /// When the pod was created.
    pub created: Timestamp,
    /// The kind and name of the pod's controller.
    pub owner: Option<(String, String)>,
    /// Whether the pod is pending, running or has ended.
    pub phase: PodRunState,
    /// Whether the pod's Ready condition is true.
    pub is_ready: bool,
    /// Whether the pod is being deleted.
    pub is_terminating: bool,
    /// How often the pod's containers have been restarted, not counting ctrlmesh's.
    pub restarts: u32,
}

/// A pod's `status.phase`, reduced to whether its operator can be running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodRunState {
    /// The phase is `Pending` or unset: the operator has not started.
    #[default]
    Pending,
    /// The phase is `Running` or `Unknown`: the operator may be running.
    Running,
    /// The phase is `Succeeded` or `Failed`: the containers have ended for good.
    Ended,
}

impl MeshedPod {
    /// Summarises `pod`.
    pub fn read(pod: &core::Pod) -> Self {
        let status = pod.status.as_ref();
        let mut conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
        let lists = status.into_iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
        let containers = lists.flatten().flatten().filter(|it| !it.name.starts_with("ctrlmesh-"));
        let account = pod.spec.as_ref().and_then(|spec| spec.service_account_name.clone());
        let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        Self {
            identity: PodIdentity {
                name: pod.name_any(),
                namespace: pod.namespace().unwrap_or_default(),
                labels: pod.labels().clone(),
            },
            uid: pod.uid().unwrap_or_default(),
            service_account: account.unwrap_or_else(|| "default".to_owned()),
            ip: status.and_then(|status| status.pod_ip.clone()),
            created: pod.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            owner: owner.map(|owner| (owner.kind.clone(), owner.name.clone())),
            phase: match status.and_then(|status| status.phase.as_deref()) {
                Some("Succeeded" | "Failed") => PodRunState::Ended,
                Some("Pending") | None => PodRunState::Pending,
                Some(_) => PodRunState::Running,
            },
            is_ready: conditions.any(|it| it.type_ == "Ready" && it.status == "True"),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
            restarts: containers.fold(0, |sum, it| sum.saturating_add(it.restart_count.unsigned_abs())),
        }
    }

    /// The pod's name.
    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// The name of the pod's ReplicaSet, if it has one.
    pub fn replica_set(&self) -> Option<&str> {
        self.owner.as_ref().filter(|(kind, _)| kind == "ReplicaSet").map(|(_, name)| name.as_str())
    }

    /// Whether `other` is a replica of the same workload. If either has no controller, it must have this pod's labels,
    /// apart from those that differ between replicas.
    pub fn is_peer_of(&self, other: &Self) -> bool {
        const PER_POD: [&str; 5] = [
            keys::POD_NAME,
            keys::POD_TEMPLATE_HASH,
            keys::CONTROLLER_REVISION,
            keys::REVISION,
            keys::POD_INDEX,
        ];
        let mut common =
            self.identity.labels.iter().filter(|(key, _)| !PER_POD.contains(&key.as_str())).peekable();
        self.identity.namespace == other.identity.namespace
            && match self.workload().zip(other.workload()) {
                Some((own, others)) => own == others,
                None => {
                    common.peek().is_some()
                        && common.all(|(key, value)| other.identity.labels.get(key) == Some(value))
                }
            }
    }

    /// The workload that the pod is a replica of, as `Kind/name`. The ReplicaSets of one Deployment are one workload.
    pub fn workload(&self) -> Option<String> {
        let hash = self.identity.labels.get(keys::POD_TEMPLATE_HASH);
        let deployment =
            self.replica_set().zip(hash).and_then(|(set, hash)| set.strip_suffix(hash)?.strip_suffix('-'));
        let (kind, name) = self.owner.as_ref()?;
        Some(deployment.map_or_else(|| format!("{kind}/{name}"), |name| format!("Deployment/{name}")))
    }
}

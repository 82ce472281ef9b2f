//! Tells, by resource, what Kubernetes removes along with a deleted object.

use ctrlmesh_wire::request::RequestInfo;

use super::workload::WorkloadKind;

/// Resources whose objects are deleted often and own nothing of a user's, so their dependents are not looked for.
const RESOURCES_WITHOUT_DEPENDENTS: [(&str, &str); 14] = [
    ("", "pods"),
    ("", "events"),
    ("", "endpoints"),
    ("events.k8s.io", "events"),
    ("discovery.k8s.io", "endpointslices"),
    ("apps", "controllerrevisions"),
    ("coordination.k8s.io", "leases"),
    ("", "persistentvolumes"),
    ("storage.k8s.io", "volumeattachments"),
    ("certificates.k8s.io", "certificatesigningrequests"),
    ("rbac.authorization.k8s.io", "roles"),
    ("rbac.authorization.k8s.io", "rolebindings"),
    ("rbac.authorization.k8s.io", "clusterroles"),
    ("rbac.authorization.k8s.io", "clusterrolebindings"),
];

/// What Kubernetes removes along with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeleteCascade {
    /// Everything that the Namespace holds.
    Namespace,
    /// All the objects of the CustomResourceDefinition.
    Definition,
    /// The workload's pods and claims, and its other dependents.
    Workload(WorkloadKind),
    /// The objects that name the deleted object in their `ownerReferences`.
    Dependents,
}

impl DeleteCascade {
    /// What Kubernetes removes along with an object of the resource that `request` is about.
    pub fn of(request: &RequestInfo) -> Option<Self> {
        if request.is("", "namespaces") {
            Some(Self::Namespace)
        } else if request.is("apiextensions.k8s.io", "customresourcedefinitions") {
            Some(Self::Definition)
        } else if RESOURCES_WITHOUT_DEPENDENTS.iter().any(|(group, resource)| request.is(group, resource)) {
            None
        } else {
            Some(WorkloadKind::of(request).map_or(Self::Dependents, Self::Workload))
        }
    }
}

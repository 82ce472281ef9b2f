//! The variants of the resharding test.

use ctrlmesh_api::resource::HandoverMode;

/// How the operator is run.
#[derive(Clone, Copy)]
pub struct ReshardSetup {
    /// The root's `spec.handover`.
    pub handover: HandoverMode,
    /// `StatefulSet` or `Deployment`.
    pub workload: &'static str,
    /// `sidecar` or `node`.
    pub mode: &'static str,
    /// Pods in each shard.
    pub replicas: u32,
    /// Whether the root has `followReplicas`, and so is never edited.
    pub follows_replicas: bool,
    /// Whether the root has `by: Object`. The operator then keeps a ConfigMap for each Widget.
    pub by_object: bool,
}

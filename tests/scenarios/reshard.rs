//! The example operator goes through 1, 2, 5 and 3 shards under constant writes. The audit log is the judge.
//!
//! The steps and their checks are in [`ctrlmesh_tests::reshard`], since `cargo xtask bench handover` times them too.
//!
//! Needs: node, ctrlmesh:dev, widget-operator:v1

use ctrlmesh_tests::Result;
use ctrlmesh_tests::reshard::HandoverMode::{Live, Restart};
use ctrlmesh_tests::reshard::{self, ReshardSetup};

macro_rules! disrupted {
    ($($name:ident: $handover:expr, $workload:literal, $mode:literal, $replicas:literal;)+) => {$(
        #[tokio::test]
        async fn $name() -> Result<()> {
            reshard::disrupted(ReshardSetup { handover: $handover, workload: $workload, mode: $mode, replicas: $replicas, follows_replicas: false, by_object: false }).await
        }
    )+};
}

// Followers cost the least where they have no sidecar.
disrupted! {
    restart_stateful_set_sidecar: Restart, "StatefulSet", "sidecar", 1;
    restart_stateful_set_node: Restart, "StatefulSet", "node", 2;
    restart_deployment_sidecar: Restart, "Deployment", "sidecar", 1;
    restart_deployment_node: Restart, "Deployment", "node", 1;
    live_stateful_set_sidecar: Live, "StatefulSet", "sidecar", 1;
    live_stateful_set_node: Live, "StatefulSet", "node", 1;
    live_deployment_sidecar: Live, "Deployment", "sidecar", 1;
    live_deployment_node: Live, "Deployment", "node", 2;
}

#[tokio::test]
async fn gap_under_restart() -> Result<()> {
    reshard::under_restart().await.map(drop)
}

#[tokio::test]
async fn gap_under_live() -> Result<()> {
    reshard::under_live().await.map(drop)
}

#[tokio::test]
async fn gap_with_a_slow_informer() -> Result<()> {
    reshard::with_a_slow_informer().await.map(drop)
}

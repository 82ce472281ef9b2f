//! A private cluster with stand-in pods: real etcd, kube-apiserver, kernel and ctrlmesh binaries, but no kubelet.
//!
//! A test starts a cluster and a pod, sends requests from the pod, and checks the replies.
//!
//! ```no_run
//! use ctrlmesh_tests::{Backend, Cluster, Result, on_each_backend};
//!
//! on_each_backend!(a_pod_sees_its_namespace);
//!
//! async fn a_pod_sees_its_namespace(backend: Backend) -> Result<()> {
//!     let cluster = Cluster::shared().await?;
//!     let pod = cluster.pod(backend).start().await?;
//!     let namespaces = pod.client()?.get("/api/v1/namespaces").send().await?.names()?;
//!     assert!(namespaces.contains(&pod.namespace().to_owned()));
//!     Ok(())
//! }
//! ```
//!
//! All of it runs inside the [`sandbox`] that `cargo xtask e2e NAME` makes. The test process acts as the node: it is
//! at [`NODE`], and routes between pods and clusters, each of which has a network namespace of its own.
//!
//! Scenarios that need a kubelet, images and controllers run on a [`Node`] instead.

mod authority;
pub mod bpf;
mod buckets;
pub mod chaos;
mod client;
mod cluster;
mod container;
mod echo_kubelet;
pub mod flood;
mod labelling;
mod manager;
pub mod manifest;
mod mock;
mod network;
mod node;
mod node_agent;
pub mod operator;
mod outside;
mod plan;
mod pod;
mod process;
pub mod reshard;
pub mod sandbox;
mod volume;
mod wait;

pub use anyhow::Result;
pub use authority::{CertificateAndKey, TestAuthority};
pub use buckets::BucketOwners;
pub use client::{Client, Protocol, Reply, RequestBuilder, StreamingReply};
pub use cluster::{Cluster, ClusterBuilder, GATEWAY};
pub use ctrlmesh_pod::inject::AgentMode;
pub use echo_kubelet::EchoKubelet;
pub use manager::Manager;
pub use mock::MockServer;
pub use network::{Addresses, NODE};
pub use node::{Node, Prometheus};
pub use node_agent::NodeAgent;
pub use outside::OutsideHost;
pub use pod::{Agent, Backend, OPERATOR_UID, Pod, PodBuilder, SECRETS};
pub use process::{CommandOutput, RunCommand};
pub use serde_json::{Value, json};
pub use wait::{WAIT_TIMEOUT, eventually, eventually_within, until, within};

/// Prints the progress of a long scenario at once. The test runner would hold `println!` back until the test has failed.
pub fn progress(line: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Makes the tests `NAME::ebpf` and `NAME::iptables` of each `async fn NAME(backend: Backend) -> Result<()>`.
#[macro_export]
macro_rules! on_each_backend {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn ebpf() -> $crate::Result<()> {
                super::$test($crate::Backend::Ebpf).await
            }

            #[tokio::test]
            async fn iptables() -> $crate::Result<()> {
                super::$test($crate::Backend::Iptables).await
            }
        }
    )+};
}

/// Makes a test for each mode and backend of each `async fn NAME(mode: Mode, backend: Backend) -> Result<()>`.
#[macro_export]
macro_rules! in_each_setup {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::in_each_setup!(@ $test, sidecar_ebpf, Sidecar, Ebpf);
            $crate::in_each_setup!(@ $test, sidecar_iptables, Sidecar, Iptables);
            $crate::in_each_setup!(@ $test, node_ebpf, Node, Ebpf);
            $crate::in_each_setup!(@ $test, node_iptables, Node, Iptables);
        }
    )+};
    (@ $test:ident, $name:ident, $mode:ident, $backend:ident) => {
        #[tokio::test]
        async fn $name() -> $crate::Result<()> {
            super::$test($crate::AgentMode::$mode, $crate::Backend::$backend).await
        }
    };
}

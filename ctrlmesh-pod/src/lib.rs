//! How a pod is meshed: what injection adds to its spec, what it asks to have intercepted, and what
//! `ctrlmesh-init` records for its agent.
//!
//! In the order of a pod's life:
//!
//! 1. [`inject`] adds the containers and volumes, in the manager's webhook or in `ctrlmesh inject`.
//! 2. [`intercept`] is what injection writes into the spec about webhooks, other clusters and outside hosts. It names
//!    files by [`volume_path`], and other clusters by [`kubeconfig`] or [`gateway`].
//! 3. [`installation`] is the record that `ctrlmesh-init` writes once it has redirected the pod.
//! 4. [`node`] is how a node's agent finds the pods that it serves, and their volumes.

mod address;
pub mod gateway;
pub mod inject;
pub mod installation;
pub mod intercept;
pub mod kubeconfig;
pub mod node;
mod ports;
pub mod volume_path;

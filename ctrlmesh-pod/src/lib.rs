//! How a pod is meshed: what injection adds to its spec, what it asks to have intercepted, and what
//! `ctrlmesh-init` records for its agent.

pub mod gateway;
pub mod inject;
pub mod installation;
pub mod intercept;
pub mod kubeconfig;
pub mod node;
pub mod volume_path;

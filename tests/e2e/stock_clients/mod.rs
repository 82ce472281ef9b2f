//! Stock clients, each with its own in-cluster set-up, see only their shard.

mod client_go;
mod kube_rs;
mod kubectl;
pub mod shards;

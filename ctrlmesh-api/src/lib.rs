//! ctrlmesh's resources, and every decision that is made from them.
//!
//! Nothing here does I/O or reads a clock: bytes and time are arguments. The binaries are thin
//! around this crate, so what they would do can be tested without a cluster.

pub mod activity;
pub mod admission;
pub mod body;
pub mod budget;
pub mod check;
pub mod cluster;
pub mod egress;
pub mod encoding;
pub mod explain;
pub mod fault;
pub mod filter;
pub mod guard;
pub mod handover;
pub mod inject;
pub mod inspect;
pub mod installation;
pub mod intercept;
pub mod label;
pub mod lock;
pub mod manage;
pub mod node;
pub mod plan;
pub mod pod_ca;
pub mod policy;
pub mod problem;
pub mod refusal;
pub mod relist;
pub mod report;
pub mod request;
pub mod resource;
pub mod rule;
pub mod selector;
pub mod shard;
mod spelling;
pub mod stuck;
pub mod webhook;
mod wire;

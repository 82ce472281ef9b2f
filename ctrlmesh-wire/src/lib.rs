//! Kubernetes on the wire: requests, selectors, manifests, and the bodies of replies in each encoding.
//!
//! This crate knows nothing of shards, breakers or ctrlmesh's resources.

pub mod body;
pub mod cluster;
pub mod encoding;
pub mod filter;
pub mod group_resource;
pub mod host;
pub mod manifest;
pub mod problem;
pub mod request;
mod scan;
pub mod selector;

pub use scan::{protobuf, yaml};

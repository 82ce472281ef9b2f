//! Kubernetes on the wire: requests, selectors, manifests, and bodies in each of the apiserver's encodings.
//!
//! This crate knows nothing of shards, breakers or ctrlmesh's resources, and does no I/O.
//!
//! | To | Use |
//! |---|---|
//! | Tell the verb, resource and name of a request, or edit its query | [`request`] |
//! | Read or edit one field of a whole body | [`body`] |
//! | Drop objects from a list or a watch as it streams past | [`filter`] |
//! | Tell a body's encoding, or read and write protobuf fields | [`encoding`], [`protobuf`] |
//! | Read a file of YAML or JSON documents, and report what is wrong in it | [`manifest`], [`problem`] |
//! | Tell which of its owners an object goes with | [`owner`] |
//! | Parse and evaluate a label selector | [`selector`] |
//! | Parse the name of a resource, a host or a cluster | [`group_resource`], [`host`], [`cluster`] |
//!
//! `body` and `filter` are built on the private module `scan`, which finds values without decoding what is around them.

pub mod body;
pub mod cluster;
pub mod encoding;
pub mod filter;
pub mod group_resource;
pub mod host;
pub mod manifest;
pub mod owner;
pub mod problem;
pub mod request;
mod scan;
pub mod selector;

pub use scan::{ScanError, protobuf};

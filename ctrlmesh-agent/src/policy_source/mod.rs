//! Where a pod's policy comes from: a file, or the custom resources in its namespace.

pub mod cluster;
pub mod file;

//! The agent's own client of the apiserver: a get, a patch, and a list-and-watch.
//!
//! It uses the pod's connections and no Kubernetes client library, which keeps the agent small.

pub mod client;
pub mod watch;

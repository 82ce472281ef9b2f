//! Scenarios that take long, or need a node or many tools. `cargo xtask e2e NAME` runs the module NAME.

mod autoscale;
mod clients;
mod coordinated_election;
mod deadlines;
mod egress_example;
mod faults;
mod floods;
mod getting_started;
mod image;
mod injection;
mod kernels;
mod large_policy;
mod long_silence;
mod manager_upgrade;
mod multi_cluster;
mod node;
mod node_mode;
mod node_upgrade;
mod plan;
mod platforms;
mod real_operators;
mod reshard;
mod rollout;
mod soak;
mod upgrade;
mod webhook_routing;
